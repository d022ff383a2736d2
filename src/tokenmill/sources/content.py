"""A file's content as every reader gets it: decompressed, in UTF-8, with LF for CRLF and no byte-order mark.

Bytes that are wrong in the source's encoding come out as bytes that are wrong in UTF-8, so they spoil one record.
"""

import codecs
from collections.abc import Callable, Iterable, Iterator

from tokenmill.sources import signatures
from tokenmill.sources.compression import decompressed
from tokenmill.sources.fetching import stored_chunks
from tokenmill.sources.inputs import FileFault, InputFile, Member, Piece, Readable, Reading
from tokenmill.sources.streams import peek

_MARK = "tokenmill.mark"
codecs.register_error(_MARK, lambda error: ("\udcff", error.end))

# To skip a record, its end must be found. A decompression bomb has none in reach.
_SEARCH_FOR_END = 256 << 20


def file_of(readable: Readable) -> InputFile | Member:
    return readable.file if isinstance(readable, Piece) else readable


def refuse(complaint: str | None) -> None:
    if complaint:
        raise FileFault(complaint)


def bytes_of(readable: Readable) -> Iterator[bytes]:
    """The bytes, decompressed."""
    chunks = stored_chunks(readable.file, readable.cut) if isinstance(readable, Piece) else readable.chunks
    if compression := file_of(readable).compression:
        head, chunks = peek(chunks, signatures.HEAD)
        if (
            isinstance(readable, Piece)
            and readable.file.is_decoded
            and compression == "gzip"
            and head[:2] != b"\x1f\x8b"
        ):
            return chunks  # its name and its Content-Encoding meant the same compression
        refuse(signatures.mismatch(head, compression))
        return decompressed(chunks, compression)
    return chunks


def content_of(
    readable: Readable, reading: Reading, *, needs_lf: bool = True, complain: Callable[[str], None] = refuse
) -> Iterator[bytes]:
    """With `needs_lf`, a file whose only line endings are lone CRs is refused, since it would pass for one line.

    `complain` is told what the content is, if it is plainly not text in its format.
    """
    format, at_start = file_of(readable).format, isinstance(readable, Member) or readable.at_start
    chunks, held = bytes_of(readable), b""
    if at_start:
        head, chunks = peek(chunks, signatures.HEAD)
        if complaint := signatures.not_text(head, format, reading):
            complain(complaint)
    if reading.encoding != "utf-8":
        chunks = _transcoded(chunks, reading.encoding)
    if format not in ("json", "jsonl"):  # where a NUL is broken JSON, and so never becomes text
        chunks = _without_holes(chunks, complain)
    has_lf, has_cr = not (needs_lf and at_start), False
    for chunk in chunks:
        chunk, held = held + chunk, b""
        if at_start and chunk:
            if chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise FileFault("not valid UTF-8. Set encoding: for this source, such as encoding: utf-16.", 0)
            chunk, at_start = chunk.removeprefix(codecs.BOM_UTF8), False
        if b"\r" in chunk:
            if chunk.endswith(b"\r"):
                chunk, held = chunk[:-1], b"\r"
            chunk = chunk.replace(b"\r\n", b"\n")
        if not has_lf:
            has_lf, has_cr = b"\n" in chunk, has_cr or b"\r" in chunk
        yield chunk
    if has_cr and not has_lf:
        raise FileFault("the lines end with a carriage return alone. Save the file with LF or CRLF line endings.", 0)
    if held:
        yield b"\n"


def _without_holes(chunks: Iterable[bytes], complain: Callable[[str], None]) -> Iterator[bytes]:
    hole, tail = signatures.HOLE, b""
    for chunk in chunks:
        if b"\0" in chunk and hole in tail + chunk:
            complain(signatures.HAS_HOLE)
        tail = (tail + chunk[-len(hole) :])[-len(hole) :]
        yield chunk


def _transcoded(chunks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)(_MARK)
    try:
        for chunk in chunks:
            yield decoder.decode(chunk).encode(errors="surrogatepass")
        yield decoder.decode(b"", final=True).encode(errors="surrogatepass")
    except UnicodeError as error:
        raise FileFault(f"not valid {encoding} ({error}). Correct encoding: for this source.", 0) from None


class Overflow:
    """The start of a record whose end is in a later chunk, and never more of it than the limit allows."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._held: list[bytes] = []
        self.size = 0

    def add(self, data: bytes, line: int) -> bytes | None:
        """When the record passes the limit, this gives a stand-in that is too large, once, to be refused at once."""
        before = self.size
        self.size += len(data)
        if self.size <= self._limit:
            self._held.append(data)
        elif before <= self._limit:
            self._held = []
            return b"?" * (self._limit + 1)
        elif self.size > self._limit + _SEARCH_FOR_END:
            raise FileFault(
                f"this record has no end within {self.size:,} bytes. Check the source's format, "
                "or raise clean.max_record_size.",
                line,
            )
        return None

    def finish(self, data: bytes = b"") -> bytes | None:
        """The record that ends with `data`, or None if its stand-in has been given."""
        record = b"".join([*self._held, data]) if self.size <= self._limit else None
        self._held, self.size = [], 0
        return record
