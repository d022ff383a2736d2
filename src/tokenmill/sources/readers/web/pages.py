"""Web pages as records, and the format `html`, in which a file is one page.

Both extractors hold the GIL, so they run in other processes.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tokenmill.core.processes import in_processes
from tokenmill.sources import signatures
from tokenmill.sources.content import bytes_of
from tokenmill.sources.inputs import FileFault, Readable, Reading
from tokenmill.sources.notes import Unusable
from tokenmill.sources.readers.batch import SKIP, Batch, UnusableRecord, missing_column, too_large
from tokenmill.sources.readers.cells import cell_of
from tokenmill.sources.readers.framing import whole
from tokenmill.sources.readers.web import by_trafilatura, charsets, extraction

_URL = (("link[rel=canonical]", "href"), ("meta[property='og:url']", "content"))
_DATE = (("meta[property='article:published_time']", "content"), ("meta[itemprop=datePublished]", "content"))
_MOST_UNKNOWN = 0.25
"""The share of a text that can be U+FFFD. Its spaces, digits and Latin words outlive any wrong charset."""
_MARKUP_AT_ONCE, _PAGES_AT_ONCE = 1 << 21, 256
"""How much another process is given in one call."""


class Markup(NamedTuple):
    """A page as it was sent, with the charset that its server named.

    If it `states_columns`, its url and date are read from it too.
    """

    body: bytes
    charset: str | None = None
    states_columns: bool = False


class Page(NamedTuple):
    """A record, whose first three fields are its columns. `line` counts from 0.

    One with `markup` has no text until `finished` has extracted that.
    """

    text: str = ""
    url: str | None = None
    date: str | None = None
    line: int = 0
    fault: str | None = None
    unusable: UnusableRecord | None = None
    markup: Markup | None = None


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


def finished(pages: Iterable[Page], reading: Reading) -> Iterator[Page]:
    """The pages, each with a text that can be used, or else the reason why it has none."""
    encoding = None if reading.encoding == "utf-8" else reading.encoding
    runs = in_processes(partial(_extracted, encoding=encoding, trafilatura=reading.trafilatura), _in_runs(pages))
    return (page for run in runs for page in run)


def _in_runs(pages: Iterable[Page]) -> Iterator[list[Page]]:
    run, size = [], 0
    for page in pages:
        run.append(page)
        size += len(page.markup.body if page.markup else page.text)
        if size >= _MARKUP_AT_ONCE or len(run) == _PAGES_AT_ONCE:
            yield run
            run, size = [], 0
    if run:
        yield run


def _extracted(pages: list[Page], encoding: str | None, trafilatura: dict[str, str] | None) -> list[Page]:
    """`trafilatura` has the versions of its libraries, if that is the extractor."""

    def with_text(page: Page) -> Page:
        if page.markup is None:
            return page
        try:
            html = charsets.decode(page.markup.body, page.markup.charset, encoding)
            tree = extraction.parse(html) if page.markup.states_columns or not trafilatura else None
            url, date = (_stated(tree, _URL), _stated(tree, _DATE)) if page.markup.states_columns else page[1:3]
            text = by_trafilatura.main_text(html, trafilatura) if trafilatura else extraction.main_text(tree)
        except UnusableRecord as unusable:
            return Page(line=page.line, unusable=unusable.with_traceback(None))
        return Page(text, url, date, page.line)

    return [_if_legible(with_text(page)) for page in pages]


def _if_legible(page: Page) -> Page:
    """The page, unless too much of its text was lost in decoding, here or before it was published."""
    if (unknown := page.text.count("\ufffd")) <= _MOST_UNKNOWN * len(page.text):
        return page
    detail = f"{unknown:,} of its {len(page.text):,} characters are U+FFFD"
    return Page(line=page.line, unusable=UnusableRecord(Unusable.GARBLED, detail))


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
        page = Page(markup=Markup(html, states_columns=not set(reading.columns) <= {"text", 0}))
    yield batch_of(list(finished([page], reading)), reading)
