"""`top` and `bottom`: finding the last record that a share keeps, the *cut*, without holding the corpus's values.

A record's *key* is three words: its value, its text's hash, and its place, which parts equal texts. The search keeps a
*window* of keys around each cut. In a round, each part counts its keys before the window and in it, and sends a sample
of those in it. The sample says where to put a narrower window, and once it has all the keys in the window, which is the
cut. Chance decides only the number of rounds: one for 30,000 records, two for ten million, and three for a billion.

Each value of `by` is a *class*, with a cut of its own.
"""

from collections.abc import Iterable, Sequence
from typing import Self, TypeAlias

import numpy as np
from xxhash import xxh3_64_intdigest

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, offsets_of
from tokenmill.core.storage.columns import ArrayColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine.group import Collection
from tokenmill.engine.masks import KEPT, Mask, first_reasons
from tokenmill.engine.part import RECORDS, Part
from tokenmill.engine.runner import Runner
from tokenmill.engine.stats import Stats
from tokenmill.engine.step import R, Step
from tokenmill.engine.step_runner import StepRunner
from tokenmill.operators.cells import CLASS
from tokenmill.operators.columns import CUT, OUTRANKED, VALUE, Ranking
from tokenmill.operators.operation import Operation

SAMPLED = 1 << 18
"""About the most keys that a round sends, in all."""
_LEAST_SAMPLED = 64
"""Of one class. Fewer would not narrow its window."""
_CUTS_SHOWN = 20
_WORDS = 3
_COUNTS = ("total", "before", "inside")
_LAST = np.iinfo(np.uint64).max

Arrays: TypeAlias = dict[str, Array]


class Entrants(Frozen):
    """The records of a part that are ranked: those that its `masks` keep, and that have a value."""

    values: ArrayColumn
    classes: ArrayColumn | None
    hashes: ArrayColumn
    masks: tuple[Mask, ...]
    place: int
    """That of the part's first record."""
    highest_first: bool

    @classmethod
    def of(cls, part: Part, operation: Operation) -> Self:
        ranking, classes = operation.operator.ranking(), operation.name_in_part(CLASS)
        assert ranking is not None
        return cls(
            values=part.column(operation.name_in_part(VALUE), ArrayColumn),
            classes=part.column(classes, ArrayColumn) if classes in part.columns else None,
            hashes=part.hashes,
            masks=part.masks,
            place=xxh3_64_intdigest(part.label.encode(errors="replace"), part.source) >> 1,
            highest_first=ranking.highest_first,
        )

    def read(self, store: Store) -> tuple[Array, list[Array], Array, Array]:
        """True for each record that is one; the words of their keys; their classes; and each one's position in those.

        Without `by`, there is one position, which numpy repeats for all.
        """
        values = self.values.read(store)
        is_entrant = ~np.isnan(values) & (first_reasons(self.masks, len(values), store) == KEPT)
        rows = np.flatnonzero(is_entrant)
        bits = (0.0 - values[rows] if self.highest_first else 0.0 + values[rows]).view(np.int64)  # with no -0.0
        in_order = bits ^ (bits >> 63 | np.iinfo(np.int64).min)
        keys = [in_order.view(np.uint64), self.hashes.read(store)[:, 0][rows], rows.view(np.uint64) + self.place]
        if self.classes is None:
            ones = min(len(rows), 1)
            return is_entrant, keys, np.zeros(ones, np.uint64), np.zeros(ones, np.int64)
        return is_entrant, keys, *np.unique(self.classes.read(store)[rows], return_inverse=True)


def _compare(keys: Sequence[Array], bounds: Array, positions: Array) -> Array:
    """-1, 0 or 1 for each key that is before, at or after the bound in its position. As a rule one word decides."""
    first = bounds[positions, 0]
    signs: Array = (keys[0] > first).view(np.int8) - (keys[0] < first).view(np.int8)
    for word in range(1, _WORDS):
        tied = np.flatnonzero(signs == 0)
        own, bound = keys[word][tied], bounds[np.broadcast_to(positions, signs.shape)[tied], word]
        signs[tied] = (own > bound).view(np.int8) - (own < bound).view(np.int8)
    return signs


class Search(Frozen):
    """The state after so many `rounds`. Its `file` has the rising `classes`, and for each:

    - the window, from `low` to `high` inclusive. When the search `is_over`, both are the cut;
    - the `rate` at which to sample it;
    - how many records are `wanted`, and their `total` if the report is to show this cut.

    Before the first round it has no file, the window has every key, and there is one `rate`.
    """

    file: File | None
    rate: float = 1
    rounds: int = 0
    is_over: bool = False

    def read(self, classes: Array, store: Store) -> Arrays:
        """What it has for these classes."""
        if self.file is None:
            low = np.zeros((len(classes), _WORDS), np.uint64)
            return {"low": low, "high": low + _LAST, "rate": np.full(len(classes), self.rate)}
        state = store.read_arrays(self.file)
        positions = np.searchsorted(state["classes"], classes)
        return {name: values[positions] for name, values in state.items()}


class RankStep(Step[R]):
    stage = "select"
    cheap = True
    counted = False


class SurveyRanks(RankStep[File]):
    """One part's round: its `classes`, their _COUNTS, and a `sample` of keys, each after its class."""

    version = 1
    result = File

    entrants: Entrants
    search: Search

    def run(self, store: Store) -> File:
        _, keys, classes, positions = self.entrants.read(store)
        window = self.search.read(classes, store)
        before = _compare(keys, window["low"], positions) < 0
        inside = ~before & (_compare(keys, window["high"], positions) <= 0)
        positions, rows = np.broadcast_to(positions, inside.shape), np.flatnonzero(inside)
        chances = np.random.default_rng([self.entrants.place, self.search.rounds]).random(len(rows))
        rows = rows[chances < window["rate"][positions[rows]]]

        def count(marked: Array) -> Array:
            if len(classes) == 1:
                return np.array([np.count_nonzero(marked)])
            return np.bincount(positions[marked], minlength=len(classes))

        return store.put_arrays(
            classes=classes,
            **dict(zip(_COUNTS, map(count, (np.ones_like(inside), before, inside)), strict=True)),
            sample=np.stack([classes[positions[rows]], *(word[rows] for word in keys)], axis=1),
        )


def _summed(surveys: Iterable[File], store: Store) -> Arrays:
    """Several surveys as one. The counts are added as they are read, since each survey may have every class."""
    summed = {"classes": np.empty(0, np.uint64), **dict.fromkeys(_COUNTS, np.empty(0, np.int64))}
    samples = [np.empty((0, 1 + _WORDS), np.uint64)]
    for survey in map(store.read_arrays, surveys):
        samples.append(survey["sample"].copy())  # a map would hold a file descriptor
        classes, positions = np.unique(np.concatenate([summed["classes"], survey["classes"]]), return_inverse=True)
        counts = {name: np.bincount(positions, np.concatenate([summed[name], survey[name]])) for name in _COUNTS}
        summed = {"classes": classes, **{name: values.astype(np.int64) for name, values in counts.items()}}
    return summed | {"sample": np.concatenate(samples)}


class SumSurveys(RankStep[File]):
    version = 1
    result = File

    surveys: tuple[File, ...]

    def run(self, store: Store) -> File:
        return store.put_arrays(**_summed(self.surveys, store))


class Surveys(Stats):
    files: tuple[File, ...] = ()

    def compact(self, run: StepRunner) -> Self:
        if len(self.files) < 2:
            return self
        return type(self)(files=(run.cached(SumSurveys(label="ranks", surveys=self.files)),))


class Narrow(RankStep[Search]):
    """The search after one more round."""

    version = 1
    result = Search

    search: Search
    surveys: tuple[File, ...]
    share: float
    sampled: int

    def run(self, store: Store) -> Search:
        found = _summed(self.surveys, store)
        classes, total, before, inside = (found[name] for name in ("classes", *_COUNTS))
        old = self.search.read(classes, store)
        wanted = np.floor(np.round(self.share * total, 6) + 0.5).astype(np.int64)
        cut = np.maximum(wanted - 1, 0) - before  # its position in the window
        sample = found["sample"][np.lexsort(found["sample"].T[::-1])]
        sizes = np.bincount(np.searchsorted(classes, sample[:, 0]), minlength=len(classes))
        is_early, is_late = cut < 0, cut >= inside
        is_found = (sizes == inside) & ~is_early & ~is_late

        # The new window reaches four standard deviations to each side of where the sample puts the cut.
        middle, margin = cut * sizes // np.maximum(inside, 1), (2 * np.sqrt(sizes)).astype(np.int64) + 1
        first, last = (np.where(is_found, cut, middle + side * margin) for side in (-1, 1))
        window = {"low": old["low"].copy(), "high": old["high"].copy()}
        for end, at in (("low", first), ("high", last)):
            moves = (at >= 0) & (at < sizes)
            window[end][moves] = sample[(offsets_of(sizes)[:-1] + at)[moves], 1:]
        expected = inside * (np.minimum(last, sizes) - np.maximum(first, -1)) / (sizes + 1)

        # One that has missed the cut gives way to all that lies on that side.
        window["low"][is_early], window["high"][is_early] = 0, old["low"][is_early]
        window["low"][is_late], window["high"][is_late] = old["high"][is_late], _LAST
        expected = np.maximum(np.select([is_early, is_late], [before, total - before - inside], expected), 1)

        rate = np.maximum(self.sampled / max(expected.sum(), 1), _LEAST_SAMPLED / expected)
        shown, largest = np.zeros_like(total), np.argsort(-total, kind="stable")[:_CUTS_SHOWN]
        shown[largest] = total[largest]
        file = store.put_arrays(classes=classes, **window, rate=rate, wanted=wanted, total=shown)
        return Search(file=file, rounds=self.search.rounds + 1, is_over=bool(is_found.all()))

    def estimate(self, store: Store) -> Search:
        return Search(file=self.unknown_file(), is_over=True)


class Ranked(Frozen):
    """The files are apart, so that a part's mask stays the same for as long as the same records are kept."""

    outranked: File
    cut: File


class Rank(RankStep[Ranked]):
    version = 1
    result = Ranked

    entrants: Entrants
    search: Search

    def run(self, store: Store) -> Ranked:
        is_entrant, keys, classes, positions = self.entrants.read(store)
        cuts = self.search.read(classes, store)
        signs = np.where(cuts["wanted"][positions] > 0, _compare(keys, cuts["low"], positions), np.int8(1))
        outranked = np.ones(len(is_entrant), np.uint8)
        outranked[is_entrant] = signs > 0
        at_cut = np.flatnonzero(signs == 0)
        own = np.broadcast_to(positions, signs.shape)[at_cut]
        rows = (keys[-1][at_cut] - self.entrants.place).astype(np.int64)
        listed = np.stack([rows, cuts["total"][own], cuts["wanted"][own]], axis=1)
        return Ranked(
            outranked=store.put_arrays(values=outranked), cut=store.put_arrays(values=listed[listed[:, 1] > 0])
        )


def find_cuts(run: Runner, parts: Collection[Part], operation: Operation, ranking: Ranking) -> Search:
    # A power of two seldom changes as a corpus grows. So the first round is cached, whatever the share.
    search = Search(file=None, rate=SAMPLED / 4 / 2 ** parts.totals[RECORDS].bit_length())
    while not search.is_over:
        about = f"{operation.name}: round {search.rounds + 1}"
        surveys = run.reduce("process", _survey, parts, operation, search, about=about, light=True).files
        search = run.cached(Narrow(label=about, search=search, surveys=surveys, share=ranking.share, sampled=SAMPLED))
    return search


def _survey(run: StepRunner, part: Part, operation: Operation, search: Search) -> Surveys:
    if not operation.covers(part):
        return Surveys()
    step = SurveyRanks(**part.about(operation.name), entrants=Entrants.of(part, operation), search=search)
    return Surveys(files=(run.cached(step),))


def rank(run: StepRunner, part: Part, operation: Operation, search: Search) -> dict[str, ArrayColumn]:
    """A part's columns OUTRANKED and CUT."""
    ranked = run.cached(Rank(**part.about(operation.name), entrants=Entrants.of(part, operation), search=search))
    files = {OUTRANKED: ranked.outranked, CUT: ranked.cut}
    return {operation.name_in_part(name): ArrayColumn(file=file) for name, file in files.items()}
