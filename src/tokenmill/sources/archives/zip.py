"""A zip archive, read in the order of its directory. Each member is checked against its checksum."""

import copy
import errno
import lzma
import stat
import zipfile
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO

from tokenmill.core.errors import InputError
from tokenmill.sources import fetching, signatures
from tokenmill.sources.archives.entry import Entry, damaged
from tokenmill.sources.compression import decompressed
from tokenmill.sources.content import refuse
from tokenmill.sources.inputs import FileFault, InputFile

_ENCRYPTED = 1
_DIRECTORY_ENTRY = b"PK\x01\x02"
# zipfile limits only deflate's output. Under LZMA, this much input expands to 30 MB at most.
_SMALL_STEP = 4096


def entries(file: InputFile) -> Iterator[Entry]:
    with fetching.opened(file) as stream:
        archive = _archive(file, stream)
        for header in archive.infolist():
            if header.flag_bits & _ENCRYPTED:
                raise FileFault(f"its member {header.filename} is encrypted. Unpack the archive with its password.")
            with _blaming(file):
                archive.open(header).close()  # compares the member's two names, before one of them hides it
            if not header.is_dir():
                chunks, reopen = _chunks(file, archive, header), partial(_opened, file, archive, header)
                yield Entry(_name(header), header.file_size, _is_link(header), chunks, reopen)
        fetching.check_unchanged(file)


def names(file: InputFile) -> list[str]:
    """Those of its files."""
    with fetching.opened(file) as stream:
        return [_name(one) for one in _archive(file, stream).infolist() if not (one.is_dir() or _is_link(one))]


def _archive(file: InputFile, stream: IO[bytes]) -> zipfile.ZipFile:
    refuse(signatures.mismatch(stream.read(signatures.HEAD), "zip"))
    with _blaming(file):
        archive = zipfile.ZipFile(stream)
        headers = archive.infolist()
        # zipfile reads only the last of two joined archives, and takes entries for a comment whose length is wrong.
        starts_late = min((header.header_offset for header in headers), default=0) != 0
        if starts_late or any(_DIRECTORY_ENTRY in header.comment for header in headers):
            raise zipfile.BadZipFile("its directory does not list all of it")
    return archive


def _name(header: zipfile.ZipInfo) -> str:
    return header.filename.replace("\\", "/")


def _is_link(header: zipfile.ZipInfo) -> bool:
    return stat.S_ISLNK(header.external_attr >> 16)


@contextmanager
def _blaming(file: InputFile) -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        raise InputError(f"{file.name}: this kind of zip archive cannot be read ({error}). Unpack it.") from None
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, OSError, FileFault) as error:
        # zipfile calls a failure of storage a bad file. EINVAL is a seek to where a damaged directory points.
        for origin in (error, None if error.__suppress_context__ else error.__context__):
            if isinstance(origin, OSError) and (origin.errno != errno.EINVAL or origin.__cause__):
                raise origin from origin.__cause__
        fetching.check_unchanged(file)
        cause = "a member's bz2 data is invalid" if isinstance(error, FileFault) else str(error)
        raise damaged(file, cause or "a member ends early") from None


def _chunks(file: InputFile, archive: zipfile.ZipFile, header: zipfile.ZipInfo) -> Iterator[bytes]:
    with _blaming(file):
        if header.compress_type == zipfile.ZIP_BZIP2:
            # A few bytes of bz2 can expand to gigabytes, so it is read as it is stored. It has checksums of its own.
            stored = copy.copy(header)
            stored.compress_type, stored.file_size = zipfile.ZIP_STORED, header.compress_size
            del stored.CRC
            yield from decompressed(_chunks(file, archive, stored), "bz2")
            return
        is_limited = header.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        with archive.open(header) as member:
            yield from iter(partial(member.read, fetching.CHUNK if is_limited else _SMALL_STEP), b"")


@contextmanager
def _opened(file: InputFile, archive: zipfile.ZipFile, header: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    deque(_chunks(file, archive, header), maxlen=0)  # a reader that seeks would skip the checksum
    with archive.open(header) as member:
        yield member
