"""What a preview gives: some records, and a report on them for a terminal or a notebook."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from html import escape
from typing import Any

from tokenmill.core.blocks import Block, Fold, Samples, Section, Table
from tokenmill.core.chart import Histogram
from tokenmill.core.display import aligned, literal, shorten

_OWN_KEYS = ("file", "line", "dropped")


def record_of(file: str, line: int, dropped: str | None, columns: Mapping[Any, Any]) -> dict[Any, Any]:
    """A column that has the name of one of the first three keys gets an underscore after it."""
    own = dict(zip(_OWN_KEYS, (file, line, dropped), strict=True))
    return own | {f"{name}_" if name in own else name: value for name, value in columns.items()}


@dataclass(frozen=True, repr=False)
class Sample:
    """`records` has a dict for each record: its `file` and `line`, why it was `dropped` or None, and its columns."""

    records: list[dict[Any, Any]]
    title: str
    sections: list[Section]
    notes: list[str]
    facts: dict[str, Any]
    """What `--json` prints."""

    def __repr__(self) -> str:
        return "\n".join(self.lines())

    def lines(self) -> Iterator[str]:
        """The funnel and the title come last, where a terminal shows them."""
        for section in sorted(self.sections, key=lambda section: section.key == "funnel"):
            yield from render_lines(section)
            yield ""
        yield literal(self.title)
        yield from (literal(f"Note: {note}") for note in self.notes)

    def _repr_html_(self) -> str:
        """The page is in a frame, which keeps its styles from the notebook."""
        from tokenmill.report.page import render_sections

        page = escape(render_sections("Preview", self.title, self.notes, self.sections))
        return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 44rem; border: 0"></iframe>'


_BARS = " ▁▂▃▄▅▆▇█"
_INDENT = "  "
_WIDTH = 160


def render_lines(section: Section) -> Iterator[str]:
    yield literal(section.title + (f" ({section.gist})" if section.gist else ""))
    yield from (_INDENT + line for block in section.blocks for line in _block(block))


def _block(block: Block) -> Iterator[str]:
    if isinstance(block, Fold):
        yield literal(block.title)
        shown = [inner for inner in block.blocks if not (block.minor and isinstance(inner, Samples))]
        yield from (_INDENT + line for inner in shown for line in _block(inner))
        return
    if block.caption:
        yield literal(block.caption)
    if isinstance(block, Table):
        yield from aligned([block.header, *block.rows])
    elif isinstance(block, Samples):
        for heading, text in block.texts:
            yield literal(heading)
            yield _INDENT + shorten(literal(text), _WIDTH)
    elif isinstance(block, Histogram):
        yield literal(_bars(block))


def _bars(chart: Histogram) -> str:
    """Such as `0 ▁▃█▅▂┃▁ ▁ 0.9, with ┃ at max 0.3`."""
    highest = chart.height_of(max(*chart.counts, 1))
    bars = [_BARS[math.ceil(chart.height_of(count) / highest * (len(_BARS) - 1))] for count in chart.counts]
    for _, value in sorted(chart.marks, key=lambda mark: -mark[1]):
        bars.insert(sum(low + high < 2 * value for low, high in zip(chart.edges, chart.edges[1:], strict=False)), "┃")
    marks = " and ".join(f"{name} {value:g}" for name, value in chart.marks)
    low, high = (f"{edge:,.0f}" if abs(edge) >= 1000 else f"{edge:.4g}" for edge in (chart.edges[0], chart.edges[-1]))
    scale = f"{low} {''.join(bars)} {high}" + " (log scale)" * chart.log
    return f"{scale}, with ┃ at {marks}" if marks else scale
