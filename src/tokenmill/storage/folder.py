"""A folder on a local disk or in object storage. A file in it appears whole or not at all."""

import mmap
import os
import re
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from blake3 import blake3
from pydantic import AfterValidator, Field

from tokenmill.errors import DamagedError, InputError, require
from tokenmill.frozen import Frozen
from tokenmill.storage.arrays import Buffer
from tokenmill.storage.urls import is_url, redact

PARTIAL = ".partial-"


def digest_of(*pieces: Buffer) -> str:
    """The first 128 bits of the BLAKE3 hash of the pieces joined, in hex."""
    hasher = blake3()
    for piece in pieces:
        hasher.update(piece)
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
    path: str
    size: int
    modified: float


class Folder:
    """Paths are relative, with slashes. A missing file raises FileNotFoundError."""

    def __init__(self, url: str) -> None:
        self.url = url

    @staticmethod
    def at(url: str) -> "Folder":
        return RemoteFolder(url.rstrip("/")) if is_url(url) else LocalFolder(os.path.abspath(url))

    def __str__(self) -> str:
        return redact(self.url)

    def locate(self, path: str) -> str:
        return f"{self.url}/{path}"

    def check(self) -> None:
        """Refuse a folder that can never be written to."""

    def read(self, path: str) -> Buffer:
        raise NotImplementedError

    def write(self, path: str, pieces: Sequence[Buffer]) -> None:
        raise NotImplementedError

    def start_flushing(self, path: str) -> None:
        """A hint that a file will have to be on the disk itself before long."""

    def size(self, path: str) -> int | None:
        """None if there is no such file."""
        raise NotImplementedError

    def delete(self, path: str) -> None:
        """Remove a file, if it is there."""
        raise NotImplementedError

    def walk(self, path: str) -> Iterator[Entry]:
        """Every file below a folder, which need not exist."""
        raise NotImplementedError

    def fetch(self, file: File) -> Path:
        """A path on this machine with the file's content."""
        raise NotImplementedError

    def read_checked(self, file: File) -> Buffer:
        try:
            data = self.read(file.path)
        except FileNotFoundError:
            raise DamagedError(f"{self}/{file.path} is missing.") from None
        if len(data) != file.size:
            raise DamagedError(f"{self}/{file.path} has {len(data):,} bytes, not {file.size:,}.")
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
    def read(self, path: str) -> Buffer:
        return map_file(self.locate(path))

    def write(self, path: str, pieces: Sequence[Buffer]) -> None:
        target = Path(self.locate(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f"{PARTIAL}{uuid.uuid4().hex}")
        try:
            with partial.open("wb") as file:
                file.writelines(pieces)
            partial.replace(target)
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
            for name in names:
                with suppress(FileNotFoundError):  # a running build has just renamed it
                    status = os.lstat(f"{folder}/{name}")
                    yield Entry(os.path.relpath(f"{folder}/{name}", self.url), status.st_size, status.st_mtime)

    def fetch(self, file: File) -> Path:
        if self.size(file.path) != file.size:
            raise DamagedError(f"{self}/{file.path} is missing or cut short. Run `tokenmill verify`, then build again.")
        return Path(self.locate(file.path))


def filesystem(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path within it. Listings are never cached: other machines write too."""
    from fsspec.core import url_to_fs

    if url.startswith("s3://"):
        require("s3", "s3fs", purpose=redact(url))
    fs, path = url_to_fs(url, use_listings_cache=False)
    return fs, path


class RemoteFolder(Folder):
    def _at(self, path: str) -> tuple[Any, str]:
        return filesystem(self.locate(path))

    def check(self) -> None:
        fs, key = filesystem(self.url)
        if self.url.startswith("s3://") and not fs.exists(bucket := key.partition("/")[0]):
            raise InputError(f"{self}: there is no bucket {bucket!r}. Make it, or check the storage's address.")

    def read(self, path: str) -> Buffer:
        fs, key = self._at(path)
        data: bytes = fs.cat_file(key)
        return data

    def write(self, path: str, pieces: Sequence[Buffer]) -> None:
        fs, key = self._at(path)
        fs.pipe_file(key, b"".join(pieces))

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
            modified = info.get("LastModified") or fs.modified(name)
            yield Entry(path + name.removeprefix(key), info["size"], modified.timestamp())

    def fetch(self, file: File) -> Path:
        cache = LocalFolder(str(home() / "cache" / file.digest))
        name = file.path.rpartition("/")[2]
        if cache.size(name) != file.size:
            cache.write(name, [self.read_checked(file)])
        return Path(cache.locate(name))
