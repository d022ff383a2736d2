"""Web pages: the main text of HTML, and the format `html`, in which a file is one page."""

import codecs
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tokenmill.sources import signatures
from tokenmill.sources.content import bytes_of
from tokenmill.sources.inputs import FileFault, Readable, Reading
from tokenmill.sources.readers.batch import SKIP, Batch, missing_column, too_large
from tokenmill.sources.readers.cells import cell_of
from tokenmill.sources.readers.framing import whole

_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_URL = (("link[rel=canonical]", "href"), ("meta[property='og:url']", "content"))
_DATE = (("meta[property='article:published_time']", "content"), ("meta[itemprop=datePublished]", "content"))


class Page(NamedTuple):
    """A record, whose first three fields are its columns. `line` counts from 0."""

    text: str = ""
    url: str | None = None
    date: str | None = None
    line: int = 0
    fault: str | None = None


_COLUMNS = Page._fields[:3]


def batch_of(pages: Sequence[Page], reading: Reading) -> Batch:
    """Parts are cut by the size of the text, not of the markup."""
    batch = Batch([page.text.encode() for page in pages], np.array([page.line for page in pages], np.int64))
    batch.faults = {row: page.fault for row, page in enumerate(pages) if page.fault}
    for column, want in zip(reading.columns, reading.wanted, strict=True):
        name = _COLUMNS[column] if isinstance(column, int) and column < len(_COLUMNS) else column
        if name not in _COLUMNS and want.required:
            raise FileFault(missing_column(column, _COLUMNS))
        values = (getattr(page, str(name)) if name in _COLUMNS else None for page in pages)
        batch.cells.append([cell_of(value if want.as_json else value or "", column, want) for value in values])
    return batch


def parse(html: bytes, declared: str | None, reading: Reading) -> Any:
    """A page's tree. `declared` is the encoding that its server named."""
    from resiliparse.parse.html import HTMLTree

    return HTMLTree.parse(_decoded(html, declared if reading.encoding == "utf-8" else reading.encoding))


def _decoded(html: bytes, declared: str | None) -> str:
    """Bytes that are valid UTF-8 are hardly ever anything else, whatever the page says. A crawler may have cut them."""
    from resiliparse.parse.encoding import detect_encoding, map_encoding_to_html5

    for mark, encoding in _MARKS.items():
        if html.startswith(mark):
            return html.decode(encoding, "replace")
    if not html.isascii():
        with suppress(UnicodeDecodeError):
            return codecs.getincrementaldecoder("utf-8")().decode(html)
    for name in (declared and map_encoding_to_html5(declared, fallback_utf8=False), declared):
        with suppress(LookupError, ValueError):
            if name:
                return html.decode(name, "replace").encode(errors="replace").decode()
    return html.decode(detect_encoding(html, from_html_meta=True) or "utf-8", "replace")


def main_text(tree: Any) -> str:
    from resiliparse.extract.html2text import extract_plain_text

    return str(extract_plain_text(tree, main_content=True, alt_texts=False, list_bullets=False))


def _stated(tree: Any, places: Sequence[tuple[str, str]]) -> str | None:
    nodes = ((tree.document.query_selector(selector), attribute) for selector, attribute in places)
    return next((str(node.getattr(name)) for node, name in nodes if node is not None and node.getattr(name)), None)


def read(readable: Readable, reading: Reading) -> Iterator[Batch]:
    """`url` and `date` are what the page itself states, if it does."""
    (html,) = next(whole(bytes_of(readable), reading.max_record_size)).records
    if len(html) > reading.max_record_size:
        page = Page(fault=f"{too_large(reading)}, {SKIP}")
    elif complaint := signatures.not_text(html[: signatures.HEAD], "html", reading):
        page = Page(fault=f"{complaint} Or set clean.bad_records: skip.")
    else:
        tree = parse(html, None, reading)
        page = Page(main_text(tree), _stated(tree, _URL), _stated(tree, _DATE))
    yield batch_of([page], reading)
