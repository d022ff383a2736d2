"""A build whose result is one file. Its store and its scratch files are in a hidden folder beside that file."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tokenmill.core.errors import InputError
from tokenmill.core.runtime import Runtime
from tokenmill.core.storage.folder import LocalFolder
from tokenmill.core.storage.store import DEFAULT_STORE, DIGESTS, SHARDS
from tokenmill.core.storage.urls import is_url, redact
from tokenmill.recipe.reading import read_recipe
from tokenmill.releases.gc import needed_by_steps
from tokenmill.releases.leases import leases
from tokenmill.releases.output import locked
from tokenmill.sources.fetching import unreadable
from tokenmill.stages.build import Build

_HIDDEN = ".tokenmill"
_SCRATCH = "scratch"
# A small file is cut finely, so that every core gets a part.
_SMALL_FILE, _SMALL_PART, _PART = 64 << 20, 2 << 20, 16 << 20


def build_for(source: str, target: str, runtime: Runtime, **recipe: Any) -> Build:
    """A build that reads the lines of the file `source`, in order to make the file `target`."""
    if is_url(target):
        raise InputError(f"{redact(target)}: this command writes only to a local disk. Give a path.")
    try:
        status = os.stat(source)
    except OSError as error:
        raise unreadable(redact(source), error) from None
    if not os.path.isfile(source):
        raise InputError(f"{source}: not a regular file. Give the path of one text file.")
    if os.path.exists(target) and not os.path.isfile(target):
        raise InputError(f"{target}: the output needs this name, and it is not a file. Move it, or choose another.")
    if os.path.exists(target) and os.path.samefile(source, target):
        raise InputError(f"{target}: this is the input, which the output would replace. Choose another output.")
    real = Path(os.path.realpath(target))
    values = {
        "output": str(real.with_name(f".{real.name}{_HIDDEN}")),
        "sources": [{"path": source, "format": "lines"}],
        "part_size": _SMALL_PART if status.st_size < _SMALL_FILE else _PART,
    }
    return Build.of(read_recipe(values | recipe), runtime)


@contextmanager
def replacing(build: Build) -> Iterator[Path]:
    """A path to write, in a scratch folder of its own. It replaces the build's file if the block ends well."""
    hidden = Path(build.store.output.url)
    (hidden / _SCRATCH).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=hidden / _SCRATCH) as folder:
        yield (draft := Path(folder, "draft"))
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(hidden.with_name(hidden.name[1:].removesuffix(_HIDDEN)))


def tidy(build: Build, keys: Sequence[str]) -> None:
    """Drop from the hidden folder what the steps with these keys do not need, unless another run is using it."""
    hidden = LocalFolder(build.store.output.url)
    with locked(hidden):
        if any(lease.held for lease in leases(hidden)):
            return
        for lease in leases(hidden):
            hidden.delete(lease.path)
        needed = set(needed_by_steps(build.store, keys))
        for entry in [*hidden.walk(DEFAULT_STORE), *hidden.walk(SHARDS)]:
            if entry.path.removeprefix(f"{DEFAULT_STORE}/") not in needed and not entry.path.startswith(
                f"{DEFAULT_STORE}/{DIGESTS}/"
            ):
                hidden.delete(entry.path)
        shutil.rmtree(hidden.locate(_SCRATCH), ignore_errors=True)
