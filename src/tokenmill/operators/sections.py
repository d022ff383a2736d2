"""How the report shows an operator's work: the distribution of a score, some dropped records, and some edits."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np

from tokenmill.core.blocks import Block, Dropped, Quoted, Samples, Section, Table
from tokenmill.core.chart import Histogram
from tokenmill.core.display import excerpt, plural, share, shared_start, shorten
from tokenmill.core.ragged import Array, Texts
from tokenmill.operators.columns import CHANGED, OUTRANKED, VALUE, Rule
from tokenmill.operators.evidence import Evidence, Passage, Tally

T = TypeVar("T")

SHOWN = 3
"""How many records are shown as examples of one thing."""
RECORDS_CHANGED = "records changed"
_CONTEXT = 60
_BINS = 50
_TEXTS_SHOWN = 12
_WITHIN = {
    (False, False): "",
    (True, False): ", at least the min",
    (False, True): ", at most the max",
    (True, True): ", between the min and the max",
}
"""By whether a rule has a min, and a max."""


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


def quotable(passages: Iterable[Passage], rows_of: Callable[[Passage], Array]) -> list[tuple[Passage, Array]]:
    """Those with such rows whose text the report can afford. If that is none, it tries the one that has the most."""
    found = [(passage, rows) for passage in passages if len(rows := rows_of(passage))]
    if (allowed := [one for one in found if one[0].may_quote()]) or not found:
        return allowed
    best = max(found, key=lambda one: len(one[1]))
    return [best] if best[0].may_quote(is_needed=True) else []


def examples(passages: Iterable[Passage], rows_of: Callable[[Passage], Array]) -> Iterator[tuple[Passage, int]]:
    """The first few such records that can be quoted, each as its part's passage and its row."""
    found = ((passage, row) for passage, rows in quotable(passages, rows_of) for row in rows[:SHOWN].tolist())
    return islice(found, SHOWN)


def dropped_examples(passages: Iterable[Passage], reason: str) -> Iterator[tuple[Passage, int]]:
    return examples(passages, lambda passage: passage.dropped(reason))


def evenly(items: Sequence[T], count: int) -> list[T]:
    """The first, the last, and some at equal steps between them."""
    return [
        items[at] for at in sorted({round(step * (len(items) - 1) / (count - 1)) for step in range(count)}) if items
    ]


def where_they_differ(one: str, other: str) -> int:
    """A little before the first difference of two texts, or 0 if they have none."""
    return 0 if one == other else max(shared_start(one, other) - _CONTEXT, 0)


def dropped_samples(passages: Iterable[Passage], reason: str) -> Samples:
    found = dropped_examples(passages, reason)
    return Samples([(Dropped(f"dropped: {passage.origin(row)}"), excerpt(passage.text(row))) for passage, row in found])


def drop_blocks(evidence: Evidence, caption: str) -> list[Block]:
    """How many records an operator with one rule dropped, and some of them."""
    counts = [("read", evidence.given), ("dropped", evidence.dropped(evidence.name))]
    table = Table(["Records", "count"], counts, caption)
    samples = dropped_samples(evidence.passages, evidence.name)
    return [table, samples] if samples.texts else [table]


def tally_changes(passage: Passage) -> Tally:
    return Tally({RECORDS_CHANGED: len(passage.kept_with(CHANGED))})


def edit_blocks(evidence: Evidence, *, with_before: bool = True) -> list[Block]:
    """How many records changed, and some of them, each from a little before its first change."""
    count, texts = evidence.tally[RECORDS_CHANGED], []
    for passage, row in examples(evidence.passages if count else (), lambda passage: passage.kept_with(CHANGED)):
        before, after = passage.text(row), passage.text(row, after=True)
        start = where_they_differ(before, after)
        if with_before:
            texts.append((f"before: {passage.origin(row)}", excerpt(before, start)))
        texts.append((f"after: {passage.origin(row)}", excerpt(after, start)))
    table = Table(["Records", "count"], [("read", evidence.given), ("changed", count)])
    return [table, Samples(texts, paired=with_before)]


class Measured(NamedTuple):
    """Some records of a part, and their values."""

    passage: Passage
    rows: Array
    values: Array


class Side(NamedTuple):
    """One side of a threshold: what to say of a value there, and which of some records `are_in` it."""

    words: str
    are_in: Callable[[Measured], Array]
    is_dropped: bool = False


def distribution(evidence: Evidence, caption: str, *, log: bool = False, column: str = VALUE) -> list[Block]:
    """How an operator's column is distributed among the records that it was given. Of texts it lists the commonest."""
    measured, texts = [], Counter[str]()
    for passage in evidence.for_chart():
        values = passage.read(column)
        rows = np.arange(len(values)) if evidence.deferred else passage.reaching()
        if isinstance(values, Texts):
            texts.update(values.take(rows).strings())
        else:
            measured.append(Measured(passage, rows, values[rows].astype(np.float64)))
    caption += "." + evidence.scope_of_chart(texts.total() + sum(len(some.rows) for some in measured))
    rule = next((rule for rule in evidence.rules.values() if rule.column == column and not rule.name), Rule())
    cuts = (reason for reason, one in evidence.rules.items() if one.column == OUTRANKED)
    sides = [side for reason in cuts for side in _sides_of_cut(reason)]
    charts = histogram(measured, rule, evidence.name, caption, log=log, sides=sides) if measured else ()
    return [*([_commonest(texts, caption)] if texts else []), *charts]


def _commonest(texts: Counter[str], caption: str) -> Table:
    shown = sorted(texts.items(), key=lambda item: (-item[1], item[0]))[:_TEXTS_SHOWN]
    rows = [(Quoted(shorten(text or "null", 120)), count, share(count, texts.total())) for text, count in shown]
    others = f" The {len(shown)} commonest of {len(texts):,}." if len(texts) > len(shown) else ""
    return Table(["Value", "records", "share"], rows, caption + others)


def histogram(
    measured: Sequence[Measured],
    rule: Rule,
    label: str,
    caption: str = "",
    *,
    log: bool = False,
    sides: Sequence[Side] = (),
) -> Iterator[Block]:
    """A histogram, and records from across each of the `sides`, or else the bounds'. Nothing if no value is finite."""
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
    yield Samples([text for side in sides or _sides_of_bounds(rule) for text in _across(measured, side)])


def _sides_of_bounds(rule: Rule) -> Iterator[Side]:
    low, high = -np.inf if rule.min is None else rule.min, np.inf if rule.max is None else rule.max
    if rule.min is not None:
        yield Side(", below the min, dropped", lambda some: some.values < low, is_dropped=True)
    words = _WITHIN[rule.min is not None, rule.max is not None]
    yield Side(words, lambda some: (some.values >= low) & (some.values <= high))
    if rule.max is not None:
        yield Side(", above the max, dropped", lambda some: some.values > high, is_dropped=True)


def _sides_of_cut(reason: str) -> Iterator[Side]:
    """A ranking may have many cuts, and ties at each. So a record's side goes by what became of it."""

    def are_in(some: Measured, *, dropped: bool) -> Array:
        found: Array = (np.isin(some.rows, some.passage.dropped(reason)) == dropped) & ~np.isnan(some.values)
        return found

    yield Side(", past the cut, dropped", partial(are_in, dropped=True), is_dropped=True)
    yield Side(", kept", partial(are_in, dropped=False))


def _across(measured: Sequence[Measured], side: Side) -> Iterator[tuple[str, str]]:
    """The lowest, the median and the highest of a side, among the records that can be quoted."""
    by_passage = {some.passage: some for some in measured}
    if not (found := quotable(by_passage, lambda passage: np.flatnonzero(side.are_in(by_passage[passage])))):
        return
    values = np.concatenate([by_passage[passage].values[at] for passage, at in found])
    rows = np.concatenate([by_passage[passage].rows[at] for passage, at in found])
    ends, order = np.cumsum([len(at) for _, at in found]), np.argsort(values, kind="stable")
    for chosen in order[evenly(range(len(order)), SHOWN)]:
        passage, row = found[np.searchsorted(ends, chosen, "right")][0], rows[chosen]
        heading = f"{values[chosen]:.6g}{side.words}: {passage.origin(row)}"
        yield Dropped(heading) if side.is_dropped else heading, excerpt(passage.text(row))
