"""Web pages as records, and the format `html`, in which a file is one page."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tokenmill.sources import signatures
from tokenmill.sources.content import bytes_of
from tokenmill.sources.inputs import FileFault, Readable, Reading
from tokenmill.sources.notes import Unusable
from tokenmill.sources.readers.batch import SKIP, Batch, UnusableRecord, missing_column, too_large
from tokenmill.sources.readers.cells import cell_of
from tokenmill.sources.readers.framing import whole
from tokenmill.sources.readers.web import charsets, extraction

_URL = (("link[rel=canonical]", "href"), ("meta[property='og:url']", "content"))
_DATE = (("meta[property='article:published_time']", "content"), ("meta[itemprop=datePublished]", "content"))
_MOST_UNKNOWN = 0.25
"""The share of a text that can be U+FFFD. Its spaces, digits and Latin words outlive any wrong charset."""


class Page(NamedTuple):
    """A record, whose first three fields are its columns. `line` counts from 0."""

    text: str = ""
    url: str | None = None
    date: str | None = None
    line: int = 0
    fault: str | None = None
    unusable: UnusableRecord | None = None


_COLUMNS = Page._fields[:3]


def batch_of(pages: Sequence[Page], reading: Reading) -> Batch:
    """Parts are cut by the size of the text, not of the markup."""
    batch = Batch([page.text.encode() for page in pages], np.array([page.line for page in pages], np.int64))
    batch.faults = {row: page.fault for row, page in enumerate(pages) if page.fault}
    batch.unusable = {row: page.unusable for row, page in enumerate(pages) if page.unusable}
    for column, want in zip(reading.columns, reading.wanted, strict=True):
        name = _COLUMNS[column] if isinstance(column, int) and column < len(_COLUMNS) else column
        if name not in _COLUMNS and want.required:
            raise FileFault(missing_column(column, _COLUMNS))
        values = (getattr(page, str(name)) if name in _COLUMNS else None for page in pages)
        batch.cells.append([cell_of(value if want.as_json else value or "", column, want) for value in values])
    return batch


def parse(html: bytes, declared: str | None, reading: Reading) -> Any:
    """A page's tree. `declared` is the charset that its server named."""
    return extraction.parse(charsets.decode(html, declared, None if reading.encoding == "utf-8" else reading.encoding))


def legible(text: str) -> str:
    """The text, unless too much of it was lost in decoding, here or before it was published."""
    if (unknown := text.count("\ufffd")) > _MOST_UNKNOWN * len(text):
        raise UnusableRecord(Unusable.GARBLED, f"{unknown:,} of its {len(text):,} characters are U+FFFD")
    return text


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
        try:
            tree = parse(html, None, reading)
            only_text = set(reading.columns) <= {"text", 0}
            url, date = (None, None) if only_text else (_stated(tree, _URL), _stated(tree, _DATE))
            page = Page(legible(extraction.main_text(tree)), url, date)
        except UnusableRecord as unusable:
            page = Page(unusable=unusable)
    yield batch_of([page], reading)
