"""What tokenmill owns in an output folder, and how builds, `verify` and `gc` keep out of each other's way there.

Locks are the operating system's, so a kill releases them. Object storage has none, and gets none.
"""

import errno
import fcntl
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tokenmill.core.errors import InputError
from tokenmill.core.storage.folder import PARTIAL, Folder, LocalFolder
from tokenmill.core.storage.store import DEFAULT_STORE, SHARDS
from tokenmill.shards import manifest
from tokenmill.shards.ledger import FORGOTTEN
from tokenmill.shards.manifest import RELEASES
from tokenmill.shards.release_folders import CURRENT, PUBLISHED, is_release_folder

REPORT = "report.html"
REFUSED_REPORT = "report.refused.html"
TRAINED = "trained"
REPORT_MARK = '<meta name="generator" content="tokenmill">'
OWN_ENTRIES = (manifest.NAME, REPORT, REFUSED_REPORT, CURRENT, RELEASES, SHARDS, TRAINED, DEFAULT_STORE, FORGOTTEN)

_LOCK = ".lock"
_MARKS = ".damaged.json"
_UNSUPPORTED = (errno.EPERM, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP, errno.ENOLCK)


def claim(output: Folder) -> None:
    """Refuse an output in which publishing would replace someone else's file."""
    output.check()
    if isinstance(output, LocalFolder):
        root = Path(output.url)
        if blocker := next((path for path in (root, *root.parents) if path.is_file()), None):
            raise InputError(f"{blocker}: this is a file, and the output must be a folder. Choose another.")
        refuse_release_folder(output)
        for name in (RELEASES, SHARDS, TRAINED, DEFAULT_STORE, FORGOTTEN):
            if (root / name).is_file():
                raise _foreign(output, name)
        if os.path.lexists(current := root / CURRENT) and not _is_release(current):
            raise _foreign(output, CURRENT)
        if (root / REPORT).is_dir() or (root / manifest.NAME).is_dir():
            raise _foreign(output, REPORT if (root / REPORT).is_dir() else manifest.NAME)
    with suppress(FileNotFoundError):
        # After a power cut, a file that was not yet on the disk is empty, or all zeros.
        if (start := bytes(output.read(REPORT)[:500]).strip(b"\0")) and REPORT_MARK.encode() not in start:
            raise _foreign(output, REPORT)


def refuse_release_folder(output: Folder) -> None:
    if is_release_folder(output):
        raise InputError(f"{output}: this is the folder of one release, which never changes. Give an output folder.")


def require_links(output: Folder) -> None:
    """Refuse, before any work, a local output in which publishing would fail."""
    if not isinstance(output, LocalFolder) or os.path.islink(output.locate(CURRENT)):
        return
    trial = Path(output.locate(f"{PARTIAL}{uuid.uuid4().hex}"))
    with locked(output), _needing(output, "symbolic links"):
        trial.symlink_to(_LOCK)
        trial.unlink()


@contextmanager
def _needing(output: Folder, feature: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        raise InputError(
            f"{output}: this file system has no {feature}, which an output needs. "
            "Choose a folder on another disk, or a URL such as s3://bucket/name."
        ) from None


def _is_release(current: Path) -> bool:
    """`current` is our link, or the folder that a copy of the dataset has made of it."""
    if current.is_symlink():
        return os.readlink(current).startswith(f"{RELEASES}/")
    return current.is_dir() and (current / PUBLISHED).is_file()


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
        with _needing(output, "file locks"):
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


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
