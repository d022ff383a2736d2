"""The report's section for each score: its distribution, and records on either side of each threshold."""

from collections.abc import Iterator, Sequence

import numpy as np

from tokenmill.display import plural, shorten
from tokenmill.ragged import Array
from tokenmill.recipe.annotate import Perplexity, Score
from tokenmill.report.blocks import Samples, Section
from tokenmill.report.chart import Histogram
from tokenmill.steps.annotate import scored_cells
from tokenmill.steps.assemble import Built

_BINS = 50
_MOST_PARTS = 200
_EACH_SIDE = 2


def score_sections(built: Built) -> Iterator[Section]:
    step = -(-len(built.parts) // _MOST_PARTS)
    chosen = range(0, len(built.parts), step)
    for number, (name, spec) in enumerate(built.job.recipe.annotate.items(), 1):
        if not isinstance(spec, Score):
            continue
        files = [built.parts[index].laid.step.annotations[name].values for index in chosen]
        scores = [built.job.store.read_arrays(file)["values"].astype(np.float64) for file in files]
        every = np.concatenate(scores)
        if not len(finite := every[np.isfinite(every)]):
            continue
        log = isinstance(spec, Perplexity)
        low, high = finite.min(), max(finite.max(), finite.min() + abs(finite.min()) / 100 + 1e-6)
        counts, edges = np.histogram(finite, (np.geomspace if log else np.linspace)(low, high, _BINS + 1))
        marks = [(key, limit) for key, limit in (("min", spec.min), ("max", spec.max)) if limit is not None]
        caption = f"{spec.kind} by {spec.model}" + (f", over every {step}th part." if step > 1 else ".")
        if unscored := len(every) - len(finite):
            caption += f" Left out: {plural(unscored, 'record')} with no finite score."
        chart = Histogram(edges.tolist(), counts.tolist(), name, "records", log, marks, caption)
        sides = marks or [("median", float(np.median(finite)))]
        texts = [text for side in sides for text in _beside(built, spec, chosen, scores, *side)]
        yield Section(f"score-{number}", f"Score: {name}", [chart, Samples(texts)])


def _beside(
    built: Built, spec: Score, parts: Sequence[int], scores: Sequence[Array], key: str, limit: float
) -> Iterator[tuple[str, str]]:
    every, ends = np.concatenate(scores), np.cumsum([len(some) for some in scores])
    below = every < limit if key == "min" else every <= limit
    for side, mask in (("below", below), ("above", ~below & ~np.isnan(every))):
        candidates = np.flatnonzero(mask)
        verdict = {("min", "below"): ", dropped", ("max", "above"): ", dropped"}.get((key, side), "")
        for at in candidates[np.argsort(np.abs(every[candidates] - limit), kind="stable")[:_EACH_SIDE]]:
            index = int(np.searchsorted(ends, at, "right"))
            part, row = built.parts[parts[index]].laid.encoded.part, at - ends[index] + len(scores[index])
            store = built.job.store
            text = "\n".join(store.read_texts(cell).string(row) for cell in scored_cells(built.job, spec, part))
            yield f"{every[at]:.6g}, just {side} the {key}{verdict}: {part.places.of(row, store)}", shorten(text, 400)
