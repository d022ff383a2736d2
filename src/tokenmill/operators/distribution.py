"""How the report shows a measurement: its distribution, and records on either side of each threshold."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tokenmill.core.blocks import Block, Samples, Section
from tokenmill.core.chart import Histogram
from tokenmill.core.display import excerpt, plural
from tokenmill.core.ragged import Array
from tokenmill.core.storage.columns import ArrayColumn
from tokenmill.engine.part import Part
from tokenmill.operators.base import Operation
from tokenmill.operators.funnel import Passage

_BINS = 50
_MOST_PARTS = 200
_MOST_VALUES = 2_000_000
_EACH_SIDE = 2

Bounds = tuple[float | None, float | None]


class Measured(NamedTuple):
    """Some records of a part, and their values."""

    passage: Passage
    records: Array
    values: Array


def passages(use: Operation, parts: Sequence[Part]) -> list[Passage]:
    """Parts from all over the corpus, as many as a chart needs."""
    step = max(-(-len(parts) // _MOST_PARTS), min(sum(part.records for part in parts) // _MOST_VALUES, len(parts)))
    return [Passage(use, part) for part in parts[::step]]


def distribution(use: Operation, parts: Sequence[Part], bounds: Bounds, caption: str, *, log: bool = False) -> Section:
    """The section of an operator that measures one column. Under `annotate` it has dropped records too."""
    measured = []
    for passage in passages(use, parts):
        values = passage.part.column(use.key, ArrayColumn).read(passage.part.store)
        records = np.arange(len(values)) if use.phase == "annotate" else passage.reaching()
        measured.append(Measured(passage, records, values[records].astype(np.float64)))
    caption += f", over {len(measured):,} parts." if len(measured) < len(parts) else "."
    return Section(use.section_key, f"Score: {use.name}", list(drawn(measured, bounds, use.name, caption, log=log)))


def drawn(
    measured: Sequence[Measured], bounds: Bounds, label: str, caption: str = "", *, log: bool = False
) -> Iterator[Block]:
    """Nothing, where no record has a finite value."""
    every = np.concatenate([some.values for some in measured])
    if not len(finite := every[np.isfinite(every)]):
        return
    marks = [(key, limit) for key, limit in zip(("min", "max"), bounds, strict=True) if limit is not None]
    if unscored := len(every) - len(finite):
        caption += f" Left out: {plural(unscored, 'record')} with no finite score."
    shown = np.maximum(finite, finite[finite > 0].min(initial=np.inf)) if log and finite.max() > 0 else finite
    log = bool(log and shown.min() > 0)
    low, high = shown.min(), max(shown.max(), shown.min() + abs(shown.min()) / 100 + 1e-6)
    usual = max([np.quantile(shown, 0.99), *(limit for _, limit in marks)])
    if not log and high - low > 3 * (usual - low) > 0:
        high = low + 1.5 * (usual - low)
        caption += f" The last bar holds all that is higher, up to {finite.max():.6g}."
    counts, edges = np.histogram(np.minimum(shown, high), (np.geomspace if log else np.linspace)(low, high, _BINS + 1))
    yield Histogram(edges.tolist(), counts.tolist(), label, "records", log, marks, caption.strip())
    sides = marks or [("median", float(np.median(finite)))]
    yield Samples([text for side in sides for text in _beside(measured, *side)])


def _beside(measured: Sequence[Measured], key: str, limit: float) -> Iterator[tuple[str, str]]:
    """The nearest records in the first parts that have enough, since each part's text has to be fetched whole."""
    for side in ("below", "above"):
        verdict = {("min", "below"): ", dropped", ("max", "above"): ", dropped"}.get((key, side), "")
        nearest: list[tuple[float, int, int]] = []
        for number, (_, _, values) in enumerate(measured):
            if number >= _EACH_SIDE and len(nearest) >= _EACH_SIDE:
                break
            below = values < limit if key == "min" else values <= limit
            found = np.flatnonzero(below if side == "below" else ~below & ~np.isnan(values))
            best = found[np.argsort(np.abs(values[found] - limit), kind="stable")[:_EACH_SIDE]]
            nearest += [(abs(values[at] - limit), number, at) for at in best.tolist()]
        for _, number, at in sorted(nearest)[:_EACH_SIDE]:
            passage, records, values = measured[number]
            heading = f"{values[at]:.6g}, {side} the {key}{verdict}: {passage.origin(records[at])}"
            yield heading, excerpt(passage.text(records[at]))
