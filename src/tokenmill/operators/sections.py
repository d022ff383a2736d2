"""How the report shows an operator's work: the distribution of a score, some dropped records, and some edits."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from tokenmill.core.blocks import Block, Quoted, Samples, Section, Table
from tokenmill.core.chart import Histogram
from tokenmill.core.display import excerpt, plural, share, shorten
from tokenmill.core.ragged import Array, Texts
from tokenmill.operators.columns import CHANGED, VALUE, Rule
from tokenmill.operators.evidence import Evidence, Passage, Tally

SHOWN = 3
"""How many records are shown as examples of one thing."""
RECORDS_CHANGED = "records changed"
_CONTEXT = 60
_BINS = 50
_EACH_SIDE = 2
_TEXTS_SHOWN = 12


class ReportHooks:
    """What an operator may add to a run's report. None of it is needed, and none of it changes the data."""

    def tally(self, passage: Passage) -> Tally:
        """Its own figures for one part. They are summed over the corpus."""
        return Tally()

    def section(self, evidence: Evidence) -> Section | None:
        """Its section. As a rule that shows how its value is distributed."""
        if not evidence.passages[0].has(VALUE):
            return None
        blocks = distribution(evidence, f"As {evidence.kind} measures it")
        return Section(evidence.section_key, f"Score: {evidence.name}", blocks)

    def notes(self, evidence: Evidence) -> Iterator[str]:
        """What the run's summary should point out."""
        return iter(())

    def hide(self, text: str) -> str:
        """A text as any report of its recipe may show it."""
        return text


def dropped_examples(passages: Iterable[Passage], reason: str) -> Iterator[tuple[Passage, int]]:
    """The first few records that were dropped for a reason, each as its part's passage and its row."""
    found = ((passage, row) for passage in passages for row in passage.dropped(reason)[:SHOWN].tolist())
    return islice(found, SHOWN)


def dropped_samples(passages: Iterable[Passage], reason: str) -> Samples:
    found = dropped_examples(passages, reason)
    return Samples([(f"dropped: {passage.origin(row)}", excerpt(passage.text(row))) for passage, row in found])


def drop_blocks(evidence: Evidence, caption: str) -> list[Block]:
    """How many records an operator with one rule dropped, and some of them."""
    counts = [("read", evidence.given), ("dropped", evidence.dropped(evidence.name))]
    table = Table(["Records", "count"], counts, caption)
    samples = dropped_samples(evidence.passages, evidence.name)
    return [table, samples] if samples.texts else [table]


def _changed(passage: Passage) -> list[int]:
    """The rows of the records that an operator has rewritten and kept."""
    kept = passage.kept()
    rows: list[int] = kept[passage.read(CHANGED)[kept] > 0].tolist()
    return rows


def tally_changes(passage: Passage) -> Tally:
    return Tally({RECORDS_CHANGED: len(_changed(passage))})


def edit_blocks(evidence: Evidence, *, with_before: bool = True) -> list[Block]:
    """How many records changed, and some of them, each from a little before its first change."""
    count, texts = evidence.tally[RECORDS_CHANGED], []
    changed = ((passage, row) for passage in evidence.passages for row in _changed(passage))
    for passage, row in islice(changed, min(SHOWN, count)):
        before, after = passage.text(row), passage.text(row, after=True)
        start = max(len(os.path.commonprefix([before, after])) - _CONTEXT, 0)  # noqa: RUF071 - not paths
        if with_before:
            texts.append((f"before: {passage.origin(row)}", excerpt(before, start)))
        texts.append((f"after: {passage.origin(row)}", excerpt(after, start)))
    return [Table(["Records", "count"], [("read", evidence.given), ("changed", count)]), Samples(texts)]


class Measured(NamedTuple):
    """Some records of a part, and their values."""

    passage: Passage
    rows: Array
    values: Array


def distribution(evidence: Evidence, caption: str, *, log: bool = False, column: str = VALUE) -> list[Block]:
    """How an operator's column is distributed among the records that it was given. Of texts it lists the commonest."""
    measured, texts, sampled = [], Counter[str](), evidence.for_chart()
    for passage in sampled:
        values = passage.read(column)
        rows = np.arange(len(values)) if evidence.deferred else passage.reaching()
        if isinstance(values, Texts):
            texts.update(values.take(rows).strings())
        else:
            measured.append(Measured(passage, rows, values[rows].astype(np.float64)))
    caption += f", over {len(sampled):,} parts." if len(sampled) < len(evidence.passages) else "."
    rule = next((rule for rule in evidence.rules.values() if rule.column == column and not rule.name), Rule())
    charts = histogram(measured, rule, evidence.name, caption, log=log) if measured else ()
    return [*([_commonest(texts, caption)] if texts else []), *charts]


def _commonest(texts: Counter[str], caption: str) -> Table:
    shown = sorted(texts.items(), key=lambda item: (-item[1], item[0]))[:_TEXTS_SHOWN]
    rows = [(Quoted(shorten(text or "null", 120)), count, share(count, texts.total())) for text, count in shown]
    others = f" The {len(shown)} commonest of {len(texts):,}." if len(texts) > len(shown) else ""
    return Table(["Value", "records", "share"], rows, caption + others)


def histogram(
    measured: Sequence[Measured], rule: Rule, label: str, caption: str = "", *, log: bool = False
) -> Iterator[Block]:
    """A histogram, and the records on either side of each bound. It gives nothing if no value is finite."""
    every = np.concatenate([some.values for some in measured])
    finite = every[np.isfinite(every)]
    if not len(finite):
        return
    marks = [(key, limit) for key, limit in (("min", rule.min), ("max", rule.max)) if limit is not None]
    if unscored := len(every) - len(finite):
        caption += f" Left out: {plural(unscored, 'record')} with no finite score."
    shown = finite
    if log and finite.max() > 0:  # a logarithmic axis has no zero, so zeros join the lowest bar
        shown = np.maximum(finite, finite[finite > 0].min())
    log = bool(log and shown.min() > 0)
    low = shown.min()
    high = max(shown.max(), low + abs(low) / 100 + 1e-6)
    usual = max([np.quantile(shown, 0.99), *(limit for _, limit in marks)])
    if not log and high - low > 3 * (usual - low) > 0:  # a few outliers would squeeze the rest into one bar
        high = low + 1.5 * (usual - low)
        caption += f" The last bar holds all that is higher, up to {finite.max():.6g}."
    edges = (np.geomspace if log else np.linspace)(low, high, _BINS + 1)
    counts, edges = np.histogram(np.minimum(shown, high), edges)
    yield Histogram(edges.tolist(), counts.tolist(), label, "records", log, marks, caption.strip())
    sides = marks or [("median", float(np.median(finite)))]
    yield Samples([text for key, limit in sides for text in _beside(measured, key, limit)])


def _beside(measured: Sequence[Measured], key: str, limit: float) -> Iterator[tuple[str, str]]:
    """The records nearest to a limit. Only the first parts are searched, since a part's text is fetched whole."""
    for side in ("below", "above"):
        verdict = ", dropped" if (key, side) in (("min", "below"), ("max", "above")) else ""
        nearest: list[tuple[float, int, int]] = []
        for number, (_, _, values) in enumerate(measured):
            if number >= _EACH_SIDE and len(nearest) >= _EACH_SIDE:
                break
            below = values < limit if key == "min" else values <= limit
            found = np.flatnonzero(below if side == "below" else ~below & ~np.isnan(values))
            best = found[np.argsort(np.abs(values[found] - limit), kind="stable")[:_EACH_SIDE]]
            nearest += [(abs(values[at] - limit), number, at) for at in best.tolist()]
        for _, number, at in sorted(nearest)[:_EACH_SIDE]:
            passage, rows, values = measured[number]
            heading = f"{values[at]:.6g}, {side} the {key}{verdict}: {passage.origin(rows[at])}"
            yield heading, excerpt(passage.text(rows[at]))
