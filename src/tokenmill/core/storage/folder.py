"""A folder on a local disk or in object storage. A file in it appears whole or not at all."""

import mmap
import os
import re
import sys
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Annotated, Any

from blake3 import blake3
from pydantic import AfterValidator, Field

from tokenmill.core.errors import DamagedError, MissingError
from tokenmill.core.frozen import Frozen
from tokenmill.core.storage.arrays import Buffer
from tokenmill.core.storage.filesystems import filesystem as filesystem
from tokenmill.core.storage.filesystems import require_bucket
from tokenmill.core.storage.urls import is_url, redact, without_file_scheme

PARTIAL = ".partial-"
_MODIFIED = ("LastModified", "mtime", "last_modified")
"""What the listings of S3, Google and Azure call an object's time."""


def digest_of(*buffers: Buffer) -> str:
    """The first 128 bits of the BLAKE3 hash of the buffers joined, in hex."""
    hasher = blake3()
    for buffer in buffers:
        hasher.update(buffer)
    return hasher.hexdigest(16)


def home() -> Path:
    """Where this machine keeps the local server's state and copies of remote shards."""
    return Path(os.environ.get("TOKENMILL_HOME") or "~/.tokenmill").expanduser()


def _inside(path: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)*", path):
        raise ValueError(f"{path!r} points outside the dataset")
    return path


class File(Frozen):
    """A reference to content in a folder."""

    path: Annotated[str, AfterValidator(_inside)]
    size: int
    digest: str = Field(pattern=r"^[0-9a-f]{32}$")


@dataclass(frozen=True)
class Entry:
    """A file in a listing."""

    path: str
    size: int
    modified: float


class Folder:
    """A tree of files. Paths are relative, with slashes. A missing file raises FileNotFoundError."""

    def __init__(self, url: str) -> None:
        self.url = url

    @staticmethod
    def at(url: str) -> "Folder":
        url = without_file_scheme(url)
        return RemoteFolder(url.rstrip("/")) if is_url(url) else LocalFolder(os.path.abspath(url))

    def __str__(self) -> str:
        return redact(self.url)

    def locate(self, path: str) -> str:
        return f"{self.url}/{path}"

    def check(self) -> None:
        """Refuse a folder that can never be written to."""

    def read(self, path: str) -> Buffer:
        raise NotImplementedError

    def read_range(self, path: str, start: int, stop: int) -> Buffer:
        return self.read(path)[start:stop]

    def write(self, path: str, buffers: Iterable[Buffer]) -> None:
        """Buffers that come from an iterator are never all held at once."""
        raise NotImplementedError

    def start_flushing(self, path: str) -> None:
        """A hint that a file will have to be on the disk itself before long."""

    def size(self, path: str) -> int | None:
        """None if there is no such file."""
        raise NotImplementedError

    def missing(self, folder: str, files: Iterable[tuple[str, int]]) -> Iterator[str]:
        """Those of some paths below a folder that are not there at their sizes. One listing answers for all."""
        there = {hash((entry.path, entry.size)) for entry in self.walk(folder)}
        return (path for path, size in files if hash((path, size)) not in there and self.size(path) != size)

    def delete(self, path: str) -> None:
        """Remove a file, if it is there."""
        raise NotImplementedError

    def walk(self, path: str) -> Iterator[Entry]:
        """Every file below a folder, which need not exist."""
        raise NotImplementedError

    def read_checked(self, file: File) -> Buffer:
        try:
            data = self.read(file.path)
        except FileNotFoundError:
            raise MissingError(f"{self}/{file.path} is missing.") from None
        if len(data) != file.size:
            raise MissingError(f"{self}/{file.path} has {len(data):,} bytes, not {file.size:,}.")
        if digest_of(data) != file.digest:
            raise DamagedError(f"{self}/{file.path} is damaged: its digest differs from the recorded one.")
        return data


def map_file(path: str | Path) -> Buffer:
    """A file's bytes, memory-mapped. They stay readable after the file is replaced or deleted."""
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size == 0:
            return b""
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


class LocalFolder(Folder):
    """A folder on a disk of this machine."""

    def read(self, path: str) -> Buffer:
        return map_file(self.locate(path))

    def write(self, path: str, buffers: Iterable[Buffer]) -> None:
        target = Path(self.locate(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f"{PARTIAL}{uuid.uuid4().hex}")
        try:
            with partial.open("wb") as file:
                file.writelines(buffers)
            partial.replace(target)
        except OSError as error:
            error.filename = error.filename or str(target)  # a failed write does not say which file it was
            raise
        finally:
            partial.unlink(missing_ok=True)

    def start_flushing(self, path: str) -> None:
        if sys.platform == "linux":  # where this advice starts the writing, and drops no unwritten page
            with suppress(OSError), open(self.locate(path), "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def size(self, path: str) -> int | None:
        try:
            return os.stat(self.locate(path)).st_size
        except FileNotFoundError:
            return None

    def delete(self, path: str) -> None:
        Path(self.locate(path)).unlink(missing_ok=True)

    def walk(self, path: str) -> Iterator[Entry]:
        for folder, _, names in os.walk(self.locate(path)):
            inside = os.path.relpath(folder, self.url)
            start = "" if inside == "." else f"{inside}/"
            for name in names:
                try:
                    status = os.lstat(f"{folder}/{name}")
                except FileNotFoundError:  # a running build has just renamed it
                    continue
                yield Entry(start + name, status.st_size, status.st_mtime)

    def map(self, file: File) -> Buffer:
        """A file's content, with only its size checked."""
        if self.size(file.path) != file.size:
            raise DamagedError(f"{self}/{file.path} is missing or cut short. Run `tokenmill verify`, then build again.")
        return self.read(file.path)


class RemoteFolder(Folder):
    """A folder at a URL."""

    def _at(self, path: str) -> tuple[Any, str]:
        return filesystem(self.locate(path))

    def check(self) -> None:
        require_bucket(self.url)

    def read(self, path: str) -> Buffer:
        fs, key = self._at(path)
        # To download in parallel, s3fs would first ask for the size, which doubles the requests.
        data: bytes = fs.cat_file(key, **{"max_concurrency": 1} if "s3" in fs.protocol else {})
        return data

    def read_range(self, path: str, start: int, stop: int) -> Buffer:
        fs, key = self._at(path)
        data: bytes = fs.cat_file(key, start=start, end=stop) if start < stop else b""
        return data

    def write(self, path: str, buffers: Iterable[Buffer]) -> None:
        fs, key = self._at(path)
        if isinstance(buffers, Sequence):
            fs.pipe_file(key, b"".join(buffers))
            return
        with NamedTemporaryFile(prefix="tokenmill-upload-") as spool:
            spool.writelines(buffers)
            spool.flush()
            fs.put_file(spool.name, key)

    def size(self, path: str) -> int | None:
        fs, key = self._at(path)
        try:
            return int(fs.size(key))
        except FileNotFoundError:
            return None

    def delete(self, path: str) -> None:
        fs, key = self._at(path)
        with suppress(FileNotFoundError):
            fs.rm_file(key)

    def walk(self, path: str) -> Iterator[Entry]:
        fs, key = self._at(path)
        for name, info in fs.find(key, detail=True).items():
            modified = next(filter(None, map(info.get, _MODIFIED)), None) or fs.modified(name)
            yield Entry(
                path + name.removeprefix(key),
                info["size"],
                modified if isinstance(modified, int | float) else modified.timestamp(),
            )
