"""Digests of all that could decide a group's result: its arguments as they are sent to a task, and the code itself.

A step's key lists what matters, and must stay valid. These cover everything instead, so they change needlessly now
and then. That costs little, because a group whose receipt is missed still finds those of its parts.
"""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from types import FunctionType

import cloudpickle
from pydantic import BaseModel

import tokenmill
from tokenmill.core.storage.folder import digest_of
from tokenmill.core.storage.store import digest_of_json

# Where a value is kept, and which task runs made it, decide nothing.
_LEFT_OUT = frozenset({"store", "performer", "made_by", "outcomes"})


def fingerprint(value: object) -> str:
    return digest_of_json(_plain(value))


def _plain(value: object) -> object:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, BaseModel):
        public = [_plain(getattr(value, name)) for name in type(value).model_fields]
        return [type(value).__name__, public, _plain(value.__pydantic_private__)]
    if isinstance(value, tuple | list):
        return list(map(_plain, value))
    if isinstance(value, Mapping):
        return {"items": [[_plain(key), _plain(item)] for key, item in value.items()]}
    if isinstance(value, set | frozenset):
        return {"set": sorted(map(fingerprint, value))}
    if isinstance(value, type | FunctionType):
        return {"code": f"{value.__module__}.{value.__qualname__}"}
    if is_dataclass(value):
        return {one.name: _plain(getattr(value, one.name)) for one in fields(value) if one.name not in _LEFT_OUT}
    return {"bytes": digest_of(value if isinstance(value, bytes) else cloudpickle.dumps(value))}


@cache
def code_fingerprint() -> str:
    """Of tokenmill's source, of Python's version, and of those of all the installed libraries."""
    sources = [digest_of(path.read_bytes()) for path in sorted(Path(tokenmill.__file__).parent.rglob("*.py"))]
    installed = set[str]()
    for folder in sys.path:
        with suppress(OSError):
            installed.update(name for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info")))
    return digest_of_json([sources, sys.version, sorted(installed)])
