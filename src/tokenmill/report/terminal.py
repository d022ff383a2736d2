"""The report's sections as lines for a terminal. A histogram is one line, and so is each sample."""

import math
from collections.abc import Iterator

from tokenmill.core.blocks import Block, Fold, Samples, Section, Table
from tokenmill.core.chart import Histogram
from tokenmill.core.display import aligned, literal, shorten

_BARS = " ▁▂▃▄▅▆▇█"
_INDENT = "  "
_WIDTH = 160


def render_lines(section: Section) -> Iterator[str]:
    yield literal(section.title)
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
    scale = f"{chart.edges[0]:.4g} {''.join(bars)} {chart.edges[-1]:.4g}" + " (log scale)" * chart.log
    return f"{scale}, with ┃ at {marks}" if marks else scale
