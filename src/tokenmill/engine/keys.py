"""Cache keys: digests of settings, of functions and of tokenmill's own code."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType, MethodType

from pydantic import BaseModel

from tokenmill.core.storage.folder import digest_of
from tokenmill.core.storage.store import digest_of_json

library_version = cache(version)


def key_of(*values: object) -> str:
    """A digest of plain values, models and functions. An object with a method `key` is stood for by what that gives.

    A function counts only by its name, so a key must also cover the code: by a version, or by `code_digest`.
    """
    return digest_of_json(_as_json(values))


def _as_json(value: object) -> object:
    if value is None or isinstance(value, str | int | float):
        return value
    if callable(key := getattr(value, "key", None)):
        return key()
    if isinstance(value, BaseModel):
        return [type(value).__name__, value.model_dump_json()]
    if isinstance(value, tuple | list):
        return [_as_json(item) for item in value]
    if isinstance(value, Mapping):
        return {"items": _as_json(list(value.items()))}
    if isinstance(value, MethodType):
        return {"method": value.__name__, "of": _as_json(value.__self__)}
    if isinstance(value, FunctionType) and value.__closure__ is None and value.__name__ != "<lambda>":
        return {"function": f"{value.__module__}.{value.__qualname__}"}
    raise TypeError(f"{value!r:.80} cannot be part of a cache key. Give its class a method `key`.")


@cache
def code_digest() -> str:
    """A digest of tokenmill's source, of Python's version, and of the versions of all the installed libraries."""
    paths = set[Path]()
    for package in ("tokenmill", "tokenmill.flows"):  # in a checkout, the flows lie outside the package
        spec = find_spec(package)
        assert spec is not None
        paths.update(Path(str(spec.origin)).parent.rglob("*.py"))
    installed = set[str]()
    for folder in sys.path:
        with suppress(OSError):
            installed.update(name for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info")))
    return digest_of_json([sorted(digest_of(path.read_bytes()) for path in paths), sys.version, sorted(installed)])
