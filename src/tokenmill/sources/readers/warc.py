"""WARC and WET, as crawlers write them. A record is the main text of an HTML response, or the text of a conversion.

Its line is its number among all of the file's WARC records, requests and metadata included.
"""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from tokenmill.sources import signatures
from tokenmill.sources.content import bytes_of, refuse
from tokenmill.sources.inputs import FileFault, Readable, Reading
from tokenmill.sources.readers.batch import SKIP, BadRecord, Batch, too_large, wrong_bytes
from tokenmill.sources.readers.pages import Page, batch_of, main_text, parse
from tokenmill.sources.streams import ChunkStream, peek

_END = b"\r\n\r\n"
_TAIL = 32
_HTML = ("text/html", "application/xhtml+xml")
_PAGES_AT_ONCE = 64
_LONGEST_HEADER = 1 << 20
_AGAIN = "Copy or download the file again."


def read(readable: Readable, reading: Reading) -> Iterator[Batch]:
    head, chunks = peek(bytes_of(readable), signatures.HEAD)
    refuse(signatures.mismatch(head, "warc"))
    pages = []
    for page in _pages(chunks, reading) if head else ():
        pages.append(page)
        if len(pages) == _PAGES_AT_ONCE:
            yield batch_of(pages, reading)
            pages = []
    if pages:
        yield batch_of(pages, reading)


def _pages(chunks: Iterable[bytes], reading: Reading) -> Iterator[Page]:
    for line, record, block in _records(chunks, reading.max_record_size):
        try:
            text = _text_of(record, block, reading)
        except BadRecord as fault:
            yield Page(line=line, fault=f"{fault}, {SKIP}")
            continue
        if text is not None:
            url = record.headers.get("WARC-Target-URI")
            # WARC 1.0's grammar has the brackets, and Wget follows it.
            yield Page(text, url and url.removeprefix("<").removesuffix(">"), record.headers.get("WARC-Date"), line)


def _records(chunks: Iterable[bytes], limit: int) -> Iterator[tuple[int, Any, bytes]]:
    """Each record's number from 0, the record, and its block, of which at most one byte more than `limit` is read.

    fastwarc takes the end of the bytes for the end of a record, so that is checked here.
    """
    from fastwarc.warc import ArchiveIterator

    ending, block, line = b"", b"", 0

    def watched() -> Iterator[bytes]:
        nonlocal ending
        for chunk in chunks:
            ending = (ending + chunk[-2 * _TAIL :])[-2 * _TAIL :]
            yield chunk

    try:
        stream = ChunkStream(watched())
        for record in ArchiveIterator(stream, parse_http=False, stream_detect=False, max_header_len=_LONGEST_HEADER):
            block = record.reader.read(min(record.content_length, limit + 1))
            if len(block) + record.reader.consume() < record.content_length:
                raise FileFault(f"the WARC data is cut short in this record. {_AGAIN}", line)
            yield line, record, block
            line += 1
    except OSError as error:
        if "header" not in str(error).lower():  # then it is the storage that has failed
            raise
        raise FileFault(f"not a valid WARC record. Check the source's format. {_AGAIN}", line) from None
    if _breaks_ending(ending) < _breaks_ending(block[-_TAIL:] if len(block) <= limit else b"") + len(_END):
        raise FileFault(f"the WARC data is cut short in this record. {_AGAIN}", max(line - 1, 0))


def _breaks_ending(data: bytes) -> int:
    return len(data) - len(data.rstrip(b"\r\n"))


def _text_of(record: Any, block: bytes, reading: Reading) -> str | None:
    """None for a record that is no page."""
    kind = record.headers.get("WARC-Type")
    if kind == "response" and record.is_http:
        return _text_of_response(record, block, reading)
    if kind != "conversion" or not record.headers.get("Content-Type", "text/plain").startswith("text/plain"):
        return None
    if len(block) > reading.max_record_size:
        raise BadRecord(too_large(reading))
    try:
        return block.decode(reading.encoding)
    except UnicodeError:
        raise BadRecord(wrong_bytes(reading)) from None


def _text_of_response(record: Any, block: bytes, reading: Reading) -> str | None:
    html, limit = None, reading.max_record_size
    record.set_bytes_content(block)
    with suppress(OSError):
        record.parse_http(auto_decode="all", quirks_mode=True, max_header_len=_LONGEST_HEADER)
        if (record.http_content_type or record.headers.get("WARC-Identified-Payload-Type", "")).lower() not in _HTML:
            return None
        html = record.reader.read(limit + 1)
    if max(len(block), len(html or b"")) > limit:
        raise BadRecord(too_large(reading))
    # Some crawlers store the body decoded, and keep the headers that say how it was encoded.
    if not html and (stored := block.partition(_END)[2]).removeprefix(BOM_UTF8).lstrip().startswith(b"<"):
        html = stored
    if html is None:
        raise BadRecord("this response cannot be decoded as its headers say. Fetch the page again")
    return main_text(parse(html, record.http_charset, reading))
