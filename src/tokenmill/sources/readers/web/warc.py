"""WARC and WET, as crawlers write them. A record is a response, a resource or a conversion.

Its line is its number among all of the file's WARC records, requests and metadata included. A crawl cannot be fetched
again, so no record is bad: one that is no whole page is dropped, with its reason.
"""

import re
from collections.abc import Iterable, Iterator

from tokenmill.sources import signatures
from tokenmill.sources.content import bytes_of, refuse
from tokenmill.sources.inputs import FileFault, Readable, Reading
from tokenmill.sources.notes import Unusable
from tokenmill.sources.readers.batch import Batch, UnusableRecord, too_large
from tokenmill.sources.readers.web.pages import Markup, Page, batch_of, finished
from tokenmill.sources.readers.web.responses import Response
from tokenmill.sources.streams import ChunkStream, peek

_END = b"\r\n\r\n"
_TAIL = 32
_KINDS = ("response", "resource", "conversion")
_OF_THE_CRAWLER = ("metadata:", "dns:")
"""The starts of the addresses under which Wget and Heritrix store their logs and look-ups."""
_HTML = ("text/html", "application/xhtml+xml")
_NO_TYPE = ("", "unknown/unknown", "application/unknown", "application/octet-stream", "*/*")
_STARTS_AS_HTML = re.compile(
    rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(!--|(!doctype html|html|head|body|meta|title|script|div|table|h1|p)[\s>])",
    re.IGNORECASE,
)
_CHARSET = re.compile(r"charset\s*=\s*[\"']?([\w.:-]+)", re.IGNORECASE)
_PAGES_AT_ONCE = 64
_LONGEST_HEADER = 1 << 20
_AGAIN = "Copy or download the file again."


def read(readable: Readable, reading: Reading) -> Iterator[Batch]:
    head, chunks = peek(bytes_of(readable), signatures.HEAD)
    refuse(signatures.mismatch(head, "warc"))
    pages = []
    for page in finished(_pages(chunks, reading), reading) if head else ():
        pages.append(page)
        if len(pages) == _PAGES_AT_ONCE:
            yield batch_of(pages, reading)
            pages = []
    if pages:
        yield batch_of(pages, reading)


def _pages(chunks: Iterable[bytes], reading: Reading) -> Iterator[Page]:
    for line, headers, block in _records(chunks, reading.max_record_size):
        # WARC 1.0's grammar has the brackets, and Wget follows it.
        url = headers.get("warc-target-uri", "").removeprefix("<").removesuffix(">")
        if headers.get("warc-type") in _KINDS and not url.startswith(_OF_THE_CRAWLER):
            try:
                page = _page_of(headers, block, reading)
                yield page._replace(url=url or None, date=headers.get("warc-date"), line=line)
            except UnusableRecord as unusable:
                # Its traceback would keep the page in memory.
                yield Page(line=line, unusable=unusable.with_traceback(None))


def _records(chunks: Iterable[bytes], limit: int) -> Iterator[tuple[int, dict[str, str], bytes]]:
    """Each record's number from 0, its headers in lower case, and at most one byte more than `limit` of its block.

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
            yield line, {name.lower(): value for name, value in record.headers.astuples()}, block
            line += 1
    except OSError as error:
        if "header" not in str(error).lower():  # then it is the storage that has failed
            raise
        raise FileFault(f"not a valid WARC record. Check the source's format. {_AGAIN}", line) from None
    if _breaks_ending(ending) < _breaks_ending(block[-_TAIL:] if len(block) <= limit else b"") + len(_END):
        raise FileFault(f"the WARC data is cut short in this record. {_AGAIN}", max(line - 1, 0))


def _breaks_ending(data: bytes) -> int:
    return len(data) - len(data.rstrip(b"\r\n"))


def _page_of(headers: dict[str, str], block: bytes, reading: Reading) -> Page:
    kind, content_type = headers.get("warc-type"), headers.get("content-type", "")
    response = None
    if kind == "response" and (content_type.lower().startswith("application/http") or block.startswith(b"HTTP/")):
        response = Response.of(block)
        if response.status != 200:
            raise UnusableRecord(Unusable.HTTP_STATUS, f"the server answered {response.status}")
        content_type = response.headers.get("content-type", "")
    types = [_bare(content_type)]
    if kind != "conversion":  # whose identified type is that of what it was made from
        types.insert(0, _bare(headers.get("warc-identified-payload-type", "")))
    known = next((one for one in types if one not in _NO_TYPE), None)
    is_text = kind == "conversion" and known in (None, "text/plain")
    if known not in (None, *_HTML) and not is_text:
        raise UnusableRecord(Unusable.NOT_HTML, f"it is {known}")
    if (cause := headers.get("warc-truncated")) is not None:
        raise UnusableRecord(Unusable.CUT_SHORT, f"the crawler truncated it ({cause})")
    if headers.get("warc-segment-number"):
        raise UnusableRecord(Unusable.CUT_SHORT, "it is only the first of several segments")
    limit = reading.max_record_size
    body = response.body(limit) if response and len(block) <= limit else block
    if len(body) > limit:
        raise UnusableRecord(Unusable.TOO_LARGE, too_large(reading))
    if is_text:
        return Page(body.decode(reading.encoding, "replace"))
    if what := signatures.binary_kind(body[: signatures.HEAD]):
        raise UnusableRecord(Unusable.NOT_HTML, f"it is {what}")
    if known is None and not _STARTS_AS_HTML.match(body):
        raise UnusableRecord(Unusable.NOT_HTML, "it states no type, and does not start as HTML does")
    charset = _CHARSET.search(content_type)
    return Page(markup=Markup(body, charset[1] if charset else None))


def _bare(content_type: str) -> str:
    """Without its parameters."""
    return re.split(r"[;,\s]", content_type.strip().lower())[0]
