"""The report's section for a measurement: its distribution, and records on either side of each threshold."""

from collections.abc import Iterator, Sequence

import numpy as np

from tokenmill.display import plural, shorten
from tokenmill.engine.part import Part
from tokenmill.operators.base import Operation
from tokenmill.ragged import Array
from tokenmill.report.blocks import Samples, Section
from tokenmill.report.chart import Histogram
from tokenmill.storage.columns import ArrayColumn

_BINS = 50
_MOST_PARTS = 200
_EACH_SIDE = 2


def distribution(
    use: Operation, parts: Sequence[Part], bounds: tuple[float | None, float | None], caption: str, *, log: bool = False
) -> Section | None:
    """None where no record has a finite value."""
    step = -(-len(parts) // _MOST_PARTS)
    chosen = parts[::step]
    scores = [part.column(use.key, ArrayColumn).read(part.store).astype(np.float64) for part in chosen]
    every = np.concatenate(scores)
    if not len(finite := every[np.isfinite(every)]):
        return None
    low, high = finite.min(), max(finite.max(), finite.min() + abs(finite.min()) / 100 + 1e-6)
    counts, edges = np.histogram(finite, (np.geomspace if log else np.linspace)(low, high, _BINS + 1))
    marks = [(key, limit) for key, limit in zip(("min", "max"), bounds, strict=True) if limit is not None]
    caption += f", over every {step}th part." if step > 1 else "."
    if unscored := len(every) - len(finite):
        caption += f" Left out: {plural(unscored, 'record')} with no finite score."
    chart = Histogram(edges.tolist(), counts.tolist(), use.name, "records", log, marks, caption)
    sides = marks or [("median", float(np.median(finite)))]
    texts = [text for side in sides for text in _beside(use, chosen, scores, *side)]
    return Section(use.section_key, f"Score: {use.name}", [chart, Samples(texts)])


def _beside(
    use: Operation, parts: Sequence[Part], scores: Sequence[Array], key: str, limit: float
) -> Iterator[tuple[str, str]]:
    every, ends = np.concatenate(scores), np.cumsum([len(some) for some in scores])
    below = every < limit if key == "min" else every <= limit
    for side, mask in (("below", below), ("above", ~below & ~np.isnan(every))):
        candidates = np.flatnonzero(mask)
        verdict = {("min", "below"): ", dropped", ("max", "above"): ", dropped"}.get((key, side), "")
        for at in candidates[np.argsort(np.abs(every[candidates] - limit), kind="stable")[:_EACH_SIDE]]:
            index = int(np.searchsorted(ends, at, "right"))
            part, record = parts[index], at - ends[index] + len(scores[index])
            text = "\n".join(column.read(part.store).string(record) for column in use.texts(part))
            origin = part.origins.of(record, part.store)
            yield f"{every[at]:.6g}, just {side} the {key}{verdict}: {origin}", shorten(text, 400)
