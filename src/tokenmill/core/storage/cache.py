"""This machine's copies of remote files, which all of its processes share.

A copy is checked against its digest when a process first uses it. One process downloads a file while the others that
want it wait. With a size, the copies that were downloaded first make room for a new one.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tokenmill.core.errors import DamagedError
from tokenmill.core.storage.arrays import Buffer
from tokenmill.core.storage.folder import File, Folder, LocalFolder, home, map_file

_LOCKS = "cache-locks"


class Cache:
    """The copies in `cache/` under tokenmill's home, within `size` bytes if one is given."""

    def __init__(self, size: int | None = None) -> None:
        self.size = size
        self._folder = LocalFolder(str(home() / "cache"))
        self._checked: dict[str, int] = {}
        """The copies whose digests are right, each with its time of modification then."""

    def has(self, file: File) -> bool:
        return self._folder.size(_copy_of(file).path) == file.size

    def map(self, folder: Folder, file: File) -> Buffer:
        """A remote file's content, mapped from its copy."""
        copy = _copy_of(file)
        path = self._folder.locate(copy.path)
        with self._locked(file.digest[:2]):
            with suppress(FileNotFoundError, DamagedError):
                modified = os.stat(path).st_mtime_ns
                content = map_file(path) if self._checked.get(path) == modified else self._folder.read_checked(copy)
                self._checked[path] = modified
                return content
            content = folder.read_checked(file)
            with self._locked("room"):
                if self.size is not None:
                    if file.size > self.size:
                        return content
                    self._shrink_to(self.size - file.size)
                self._folder.write(copy.path, [content])
                self._checked[path] = os.stat(path).st_mtime_ns
                return map_file(path)

    def _shrink_to(self, size: int) -> None:
        entries = sorted(self._folder.walk(""), key=lambda entry: entry.modified)
        excess = sum(entry.size for entry in entries) - size
        for entry in entries:
            if excess <= 0:
                break
            shutil.rmtree(self._folder.locate(entry.path.partition("/")[0]), ignore_errors=True)
            excess -= entry.size

    @contextmanager
    def _locked(self, name: str) -> Iterator[None]:
        locks = Path(self._folder.url).with_name(_LOCKS)
        locks.mkdir(parents=True, exist_ok=True)
        with open(locks / name, "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)  # closing is not enough once a loader's worker has been forked


def _copy_of(file: File) -> File:
    return file.model_copy(update={"path": f"{file.digest}/{file.path.rpartition('/')[2]}"})
