"""What tokenmill owns in an output folder, and how builds, `verify` and `gc` keep out of each other's way there.

Locks are the operating system's, so a kill releases them. Object storage has none, and gets none.
"""

import fcntl
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tokenmill import manifest
from tokenmill.errors import InputError
from tokenmill.manifest import Manifest
from tokenmill.storage.folder import Folder, LocalFolder
from tokenmill.storage.store import DEFAULT_STORE, SHARDS

RELEASES = "releases"
CURRENT = "current"
REPORT = "report.html"
TRAINED = "trained"
REPORT_MARK = '<meta name="generator" content="tokenmill">'
OWN_ENTRIES = (manifest.NAME, REPORT, CURRENT, RELEASES, SHARDS, TRAINED, DEFAULT_STORE)

_LOCK = ".lock"
_RUNNING = ".running"
_MARKS = ".damaged.json"


def claim(output: Folder) -> Manifest | None:
    """The current release's manifest, once it is sure that publishing would replace nobody else's file."""
    output.check()
    if isinstance(output, LocalFolder):
        root = Path(output.url)
        if blocker := next((path for path in (root, *root.parents) if path.is_file()), None):
            raise InputError(f"{blocker}: this is a file, and the output must be a folder. Choose another.")
        for name in (RELEASES, SHARDS, TRAINED, DEFAULT_STORE):
            if (root / name).is_file():
                raise _foreign(output, name)
        if os.path.lexists(current := root / CURRENT) and not _is_release(current):
            raise _foreign(output, CURRENT)
        if (root / REPORT).is_dir() or (root / manifest.NAME).is_dir():
            raise _foreign(output, REPORT if (root / REPORT).is_dir() else manifest.NAME)
    with suppress(FileNotFoundError):
        if REPORT_MARK.encode() not in bytes(output.read(REPORT)[:500]):
            raise _foreign(output, REPORT)
    return manifest.find_manifest(output)


def _is_release(current: Path) -> bool:
    """`current` is our link, or the folder that a copy of the dataset has made of it."""
    if current.is_symlink():
        return os.readlink(current).startswith(f"{RELEASES}/")
    return current.is_dir() and (current / "published.json").is_file() and (current / manifest.NAME).is_file()


def _foreign(output: Folder, name: str) -> InputError:
    return InputError(
        f"{output}/{name}: tokenmill needs this name, and did not make what has it. Move it, or choose another output."
    )


@contextmanager
def locked(output: Folder) -> Iterator[None]:
    """Held while publishing, and by `gc`."""
    if not isinstance(output, LocalFolder):
        yield
        return
    os.makedirs(output.url, exist_ok=True)
    with open(output.locate(_LOCK), "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def running(output: Folder) -> Iterator[None]:
    """Held for a whole build, so that `gc` knows since when files may be in use."""
    if not isinstance(output, LocalFolder):
        yield
        return
    path = Path(output.url, _RUNNING, uuid.uuid4().hex)
    with locked(output):
        path.parent.mkdir(exist_ok=True)
        lease = path.open("w")
        fcntl.flock(lease, fcntl.LOCK_EX)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        lease.close()


def running_since(output: LocalFolder) -> float | None:
    """When the oldest running build started. Call it under the lock."""
    starts = []
    for entry in output.walk(_RUNNING):
        with suppress(FileNotFoundError), open(output.locate(entry.path)) as lease:
            try:
                fcntl.flock(lease, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                starts.append(entry.modified)
            else:
                output.delete(entry.path)
    return min(starts, default=None)


def read_marks(output: Folder) -> frozenset[str]:
    """The paths that `verify` found damaged."""
    try:
        return frozenset(json.loads(bytes(output.read(_MARKS)))["paths"])
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return frozenset()


def write_marks(output: Folder, paths: Iterable[str]) -> None:
    if marked := sorted(paths):
        output.write(_MARKS, [json.dumps({"version": 1, "paths": marked}).encode()])
    else:
        output.delete(_MARKS)
