"""A tar archive, read as one stream.

tarfile takes a damaged header, or a cut between two members, for the archive's end. So the end is checked here: a block
of zeros, and nothing else after it.
"""

import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, cast

from tokenmill.core.storage.urls import is_on_web
from tokenmill.sources import fetching, signatures
from tokenmill.sources.archives.entry import Entry, damaged
from tokenmill.sources.content import bytes_of, refuse
from tokenmill.sources.inputs import FileFault, InputFile, Piece
from tokenmill.sources.streams import ChunkStream, peek


def entries(file: InputFile) -> Iterator[Entry]:
    can_seek = file.compression is None and not (file.is_decoded or is_on_web(file.path))
    head, chunks = peek(bytes_of(Piece(file=file)), signatures.HEAD)
    refuse(signatures.mismatch(head, "tar"))
    stream = ChunkStream(chunks)
    with _blaming(file), _archive(cast(IO[bytes], stream)) as archive:
        while header := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # or it would keep every header
            if header.issym() or header.islnk():
                yield Entry(header.name, 0, True, iter(()), None)
            elif header.isfile():
                reopen = partial(_opened, file, header) if can_seek else None
                yield Entry(header.name, header.size, False, _chunks(file, archive, header), reopen)
        if stream.last != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("its end is missing" if stream.ran_out else "a member's header is invalid")
        if any(chunk.strip(b"\0") for chunk in stream.rest()):
            raise FileFault(
                "more follows the end of this tar archive, so it is damaged, or is several joined. "
                "Copy it again, or unpack it with `tar --ignore-zeros`."
            )


def names(file: InputFile) -> list[str]:
    """Those of its files. A tar has no directory, so this reads all of it."""
    return [entry.name for entry in entries(file) if not entry.is_link]


def _archive(stream: IO[bytes]) -> tarfile.TarFile:
    return tarfile.TarFile(fileobj=stream, encoding="utf-8", errors="backslashreplace")


@contextmanager
def _blaming(file: InputFile) -> Iterator[None]:
    try:
        yield
    except FileFault as fault:
        raise fault.within(file.name) from None
    except tarfile.TarError as error:
        raise damaged(file, error) from None


def _chunks(file: InputFile, archive: tarfile.TarFile, header: tarfile.TarInfo) -> Iterator[bytes]:
    with _blaming(file), cast(IO[bytes], archive.extractfile(header)) as member:
        while chunk := member.read(min(fetching.CHUNK, header.size)):
            yield chunk


@contextmanager
def _opened(file: InputFile, header: tarfile.TarInfo) -> Iterator[IO[bytes]]:
    with fetching.opened(file) as stream:
        try:
            yield cast(IO[bytes], _archive(stream).extractfile(header))
        except tarfile.TarError as error:
            raise damaged(file, error) from None
