"""A file's stored bytes, local or remote, checked against what the run found.

Files are read, never mapped: a mapped file that someone truncates kills the process.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, cast

from blake3 import blake3

from tokenmill.core.errors import InputError
from tokenmill.core.storage.faults import diagnose
from tokenmill.core.storage.filesystems import filesystem
from tokenmill.core.storage.folder import digest_of
from tokenmill.core.storage.urls import is_on_hub, is_on_web, is_url, redact
from tokenmill.sources.compression import SUFFIXES, TAR_SUFFIXES
from tokenmill.sources.inputs import Cut, InputFile

CHUNK = 1 << 20
_HASHED_AT_ONCE = 1 << 17
REMOTE_BLOCK = 8 << 20
_TAG = "etag-"
_NO_ETAG = re.compile(r"0+(-1)?")

UNCHECKED = "unchecked"
"""The fingerprint of a file that a preview samples. It is never hashed, so nothing may be cached under it."""


def is_in_repository(url: str) -> bool:
    """The hub also has buckets, which have no commits."""
    return is_on_hub(url) and not url.startswith("hf://buckets/")


def tag_of(url: str, info: Mapping[str, Any]) -> str | None:
    """The fingerprint that object storage or the hub gives a file. A web server's ETag is often only a time."""
    if is_on_web(url):
        return None
    if content_hash := info.get("md5Hash") or info.get("blob_id"):
        return f"{_TAG}{content_hash}"
    if not (etag := str(info.get("ETag") or info.get("etag") or "").strip('"')):
        return None
    # An ETag tells only the versions of one object apart. MinIO's zeros, for a file found in place, do not even that.
    modified = info.get("LastModified") if _NO_ETAG.fullmatch(etag) else None
    version = (redact(url), etag, info["size"], modified and int(modified.timestamp()))
    return _TAG + digest_of(repr(version).encode())


def open_path(path: str, *, size: int | None = None, ahead: bool = True, is_decoded: bool = False) -> BinaryIO:
    """From a URL, it fetches `ahead` of what is asked for. `size` and `is_decoded` are what the listing showed."""
    if not is_url(path):
        return open(path, "rb", buffering=0)
    options: dict[str, Any] = {"block_size": 0 if is_on_web(path) else REMOTE_BLOCK}
    if not ahead and not is_on_web(path):
        options["cache_type"] = "none"
    if size is not None and is_in_repository(path):
        from tokenmill.core.storage.hub_files import HubFile

        return cast(BinaryIO, HubFile(path, size, **options))
    fs, key = filesystem(path)
    if is_decoded:
        # Google serves such an object only whole. Given headers, gcsfs does not try to fetch it in ranges.
        with TemporaryDirectory(prefix="tokenmill-download-") as folder:
            fs.get_file(key, f"{folder}/object", headers={"Accept-Encoding": "gzip"})
            return open(f"{folder}/object", "rb", buffering=0)
    if is_on_web(path) and redact(path).lower().endswith((*SUFFIXES, *TAR_SUFFIXES)):
        # Many servers call such a file's own compression its Content-Encoding, which the client would then undo.
        options |= {"auto_decompress": False, "headers": {"Accept-Encoding": "identity"}}
    stream: BinaryIO = fs.open(key, "rb", **options)
    return stream


def measure(path: str) -> tuple[int, str]:
    """A file's size and the digest of its content."""
    hasher, size = blake3(), 0
    with open_path(path) as stream:
        while chunk := stream.read(_HASHED_AT_ONCE):
            hasher.update(chunk)
            size += len(chunk)
    return size, hasher.hexdigest(16)


def unreadable(name: str, error: OSError) -> InputError:
    return InputError(f"{name}: cannot be read ({error.strerror or error}). Check the path and its permissions.")


@contextmanager
def refusing_unreadable(name: str) -> Iterator[None]:
    """Turn a fault of storage that cannot pass into bad input. One that can pass goes on, to be retried."""
    try:
        yield
    except Exception as error:
        if (fault := diagnose(error)) is None or fault.can_pass:
            raise
        raise InputError(f"{name}: cannot be read ({fault.cause}). {fault.remedy}") from None


@contextmanager
def opened(file: InputFile, *, ahead: bool = True) -> Iterator[BinaryIO]:
    with refusing_unreadable(file.name):
        try:
            with open_path(file.path, size=file.size, ahead=ahead, is_decoded=file.is_decoded) as stream:
                if not is_url(file.path) and os.fstat(stream.fileno()).st_size != file.size:
                    raise file.changed()
                yield stream
        except (FileNotFoundError, IsADirectoryError):
            raise file.changed() from None
        except OSError as error:
            if type(error).__name__ == "FileExpired":  # how s3fs says that an open object was replaced
                raise file.changed() from None
            raise


def check_unchanged(file: InputFile) -> None:
    if file.fingerprint == UNCHECKED or is_in_repository(file.path):  # where its path names a commit
        return
    if file.fingerprint.startswith(_TAG):
        fs, key = filesystem(file.path)
        fingerprint = tag_of(file.path, fs.info(key))
    else:
        _, fingerprint = measure(file.path)
    if fingerprint != file.fingerprint:
        raise file.changed()


def stored_chunks(file: InputFile, cut: Cut | None = None) -> Iterator[bytes]:
    """The bytes of a file or of a cut. The last chunk comes only once all of them have proved unchanged."""
    left, digest = (cut.stop - cut.start, cut.digest) if cut else (file.size, file.fingerprint)
    hasher = blake3()
    with opened(file) as stream:
        if digest == UNCHECKED:
            yield from iter(partial(stream.read, CHUNK), b"")
            return
        if file.is_decoded:
            left = os.fstat(stream.fileno()).st_size
        if cut:
            stream.seek(cut.start)
        while True:
            chunk = stream.read(min(left, CHUNK))
            hasher.update(chunk)
            left -= len(chunk)
            if not left or not chunk:
                break
            yield chunk
        if digest.startswith(_TAG):
            check_unchanged(file)
        elif hasher.hexdigest(16) != digest or (cut is None and stream.read(1)):
            raise file.changed()
    if left:
        raise file.changed()
    yield chunk
