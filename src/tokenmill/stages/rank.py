"""Finding the last record that a quota keeps, the *cut*, without holding the corpus's values.

`top` and `bottom` keep a share of the records, in the order of a value. `take` and sized splits keep so many records or
tokens, in the order of a random value. So each record has a *weight*, which is its tokens, or else 1.

A record's *key* is three words: its value, its hash, and its place, which parts equal texts. The search keeps a
*window* of keys around each cut. In a round, each part weighs its keys before the window and in it, and sends a sample
of those in it, drawn by weight. The sample says where to put a narrower window, and once it has all the keys in the
window, which is the cut. Chance decides only the number of rounds: one for 30,000 records, two for ten million, and
three for a billion. Tokens take one or two more.

Each value of `by`, or each source, is a *class*, with a cut of its own.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeAlias

import numpy as np
from xxhash import xxh3_64_intdigest

from tokenmill.core.errors import InputError
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, offsets_of
from tokenmill.core.storage.columns import ArrayColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine.group import Collection
from tokenmill.engine.masks import KEPT, Mask, first_reasons
from tokenmill.engine.part import BYTES, RECORDS, Part
from tokenmill.engine.runner import Runner
from tokenmill.engine.stats import Stats
from tokenmill.engine.step import R, Step
from tokenmill.engine.step_runner import StepRunner
from tokenmill.operators.cells import CLASS
from tokenmill.operators.columns import VALUE, Ranking
from tokenmill.operators.hash_text import LOADED_HASHES
from tokenmill.operators.operation import Operation

SAMPLED = 1 << 18
"""About the most keys that a round sends, in all."""
_LEAST_SAMPLED = 64
"""Of one class. Fewer would not narrow its window."""
MOST_CLASSES = 200_000
"""A round holds some kilobytes for each."""
_STALLED = 0.75
"""A window that keeps more than this share of its weight needs a larger sample."""
_CUTS_SHOWN = 20
_WORDS = 3
_COUNTS = ("total", "before", "inside")
_LAST = np.iinfo(np.uint64).max

Arrays: TypeAlias = dict[str, Array]


class Quota(Frozen):
    """The weight to keep of each class: a `share` of it, or else its entry in `sizes`."""

    share: float | None = None
    sizes: dict[int, int] = {}
    in_tokens: bool = False

    def wanted(self, classes: Array, totals: Array) -> Array:
        if self.share is None:
            sizes: Array = np.minimum(np.array([self.sizes[one] for one in classes.tolist()], np.int64), totals)
            return sizes
        return np.floor(np.round(self.share * totals, 6) + 0.5).astype(np.int64)


def place_of(part: Part) -> int:
    """A number for the part's first record. Its other records have the next ones."""
    return xxh3_64_intdigest(part.label.encode(errors="replace"), part.source) >> 1


class Entrants(Frozen):
    """The records of a part that are ranked: those that its `masks` keep, and that have a value."""

    values: ArrayColumn
    classes: ArrayColumn | int
    """Each record's, or that of all."""
    hashes: ArrayColumn
    place: int
    masks: tuple[Mask, ...] = ()
    weights: ArrayColumn | None = None
    highest_first: bool = False
    keeps_ties: bool = False
    """Whether the records with the cut's value and hash are all kept."""

    def read(self, store: Store) -> tuple[Array, list[Array], Array, Array]:
        """True for each record that is one; the words of their keys; their classes; and each one's position in those.

        With one class, there is one position, which numpy repeats for all.
        """
        values = self.values.read(store)
        is_entrant = ~np.isnan(values) & (first_reasons(self.masks, len(values), store) == KEPT)
        rows = np.flatnonzero(is_entrant)
        bits = (0.0 - values[rows] if self.highest_first else 0.0 + values[rows]).view(np.int64)  # with no -0.0
        in_order = bits ^ (bits >> 63 | np.iinfo(np.int64).min)
        keys = [in_order.view(np.uint64), self.hashes.read(store)[:, 0][rows], rows.view(np.uint64) + self.place]
        if isinstance(self.classes, int):
            ones = min(len(rows), 1)
            return is_entrant, keys, np.full(ones, self.classes, np.uint64), np.zeros(ones, np.int64)
        return is_entrant, keys, *np.unique(self.classes.read(store)[rows], return_inverse=True)


class Contest(Protocol):
    """Who is ranked, and how much is kept. It goes to tasks, so it needs a `key`."""

    @property
    def name(self) -> str: ...

    @property
    def recipe_key(self) -> str: ...

    @property
    def quota(self) -> Quota: ...

    def entrants(self, run: StepRunner, part: Any) -> Entrants | None: ...

    def key(self) -> str: ...


@dataclass(frozen=True)
class ByValue:
    """The contest of a `top` or `bottom`. The records of a sized split pass it by."""

    operation: Operation

    @property
    def name(self) -> str:
        return self.operation.name

    @property
    def recipe_key(self) -> str:
        return self.operation.recipe_key

    @property
    def quota(self) -> Quota:
        return Quota(share=self._ranking.share)

    @property
    def _ranking(self) -> Ranking:
        ranking = self.operation.operator.ranking()
        assert ranking is not None
        return ranking

    def entrants(self, run: StepRunner, part: Part) -> Entrants | None:
        if not self.operation.covers(part):
            return None
        classes, reserved = self.operation.name_in_part(CLASS), part.splitting.reserved
        return Entrants(
            values=part.column(self.operation.name_in_part(VALUE), ArrayColumn),
            classes=part.column(classes, ArrayColumn) if classes in part.columns else 0,
            hashes=part.column(LOADED_HASHES, ArrayColumn),
            place=place_of(part),
            masks=(*part.masks, Mask(reason="reserved", column=reserved.column, max=0)) if reserved else part.masks,
            highest_first=self._ranking.highest_first,
        )

    def key(self) -> str:
        return self.operation.key()


def _compare(keys: Sequence[Array], bounds: Array, positions: Array) -> Array:
    """-1, 0 or 1 for each key that is before, at or after the bound in its position. As a rule one word decides."""
    first = bounds[positions, 0]
    signs: Array = (keys[0] > first).view(np.int8) - (keys[0] < first).view(np.int8)
    for word in range(1, len(keys)):
        tied = np.flatnonzero(signs == 0)
        own, bound = keys[word][tied], bounds[np.broadcast_to(positions, signs.shape)[tied], word]
        signs[tied] = (own > bound).view(np.int8) - (own < bound).view(np.int8)
    return signs


class Search(Frozen):
    """The state after so many `rounds`. Its `file` has the rising `classes`, and for each:

    - the window, from `low` to `high` inclusive. When the search `is_over`, both are the cut;
    - the `rate` at which to sample it, for each unit of weight;
    - how much is `wanted`, and their `total` if the report is to show this cut.

    Before the first round it has no file, the window has every key, and there is one `rate`.
    """

    file: File | None
    rate: float = 1
    rounds: int = 0
    is_over: bool = False
    shortfalls: dict[int, int] = {}
    """The whole weight of each class that has less than its size."""

    def read(self, classes: Array, store: Store) -> Arrays:
        """What it has for these classes."""
        if self.file is None:
            low = np.zeros((len(classes), _WORDS), np.uint64)
            return {"low": low, "high": low + _LAST, "rate": np.full(len(classes), self.rate)}
        state = store.read_arrays(self.file)
        positions = np.searchsorted(state["classes"], classes)
        return {name: values[positions] for name, values in state.items()}


class RankStep(Step[R]):
    """Bookkeeping that chooses records."""

    stage = "select"
    cheap = True
    counted = False


class SurveyRanks(RankStep[File]):
    """One part's round: its `classes`, their _COUNTS, and a `sample` of keys, each between its class and its weight."""

    version = 2
    result = File

    entrants: Entrants
    search: Search

    def run(self, store: Store) -> File:
        is_entrant, keys, classes, positions = self.entrants.read(store)
        weights = self.entrants.weights.read(store)[is_entrant] if self.entrants.weights else None
        window = self.search.read(classes, store)
        before = _compare(keys, window["low"], positions) < 0
        inside = ~before & (_compare(keys, window["high"], positions) <= 0)
        positions, rows = np.broadcast_to(positions, inside.shape), np.flatnonzero(inside)
        chances = np.random.default_rng([self.entrants.place, self.search.rounds]).random(len(rows))
        rows = rows[chances < window["rate"][positions[rows]] * (1 if weights is None else weights[rows])]

        def weigh(marked: Array) -> Array:
            if len(classes) == 1 and weights is None:
                return np.array([np.count_nonzero(marked)])
            return np.bincount(positions[marked], None if weights is None else weights[marked], len(classes))

        sampled = np.ones(len(rows), np.uint64) if weights is None else weights[rows].astype(np.uint64)
        return store.put_arrays(
            classes=classes,
            **dict(zip(_COUNTS, map(weigh, (np.ones_like(inside), before, inside)), strict=True)),
            sample=np.stack([classes[positions[rows]], *(word[rows] for word in keys), sampled], axis=1),
        )


def _summed(surveys: Iterable[File], store: Store) -> Arrays:
    """Several surveys as one. The counts are added as they are read, since each survey may have every class."""
    summed = {"classes": np.empty(0, np.uint64), **dict.fromkeys(_COUNTS, np.empty(0, np.int64))}
    samples = [np.empty((0, 1 + _WORDS + 1), np.uint64)]
    for survey in map(store.read_arrays, surveys):
        samples.append(survey["sample"].copy())  # a map would hold a file descriptor
        classes, positions = np.unique(np.concatenate([summed["classes"], survey["classes"]]), return_inverse=True)
        if len(classes) > MOST_CLASSES:
            raise InputError(f"it has more than {MOST_CLASSES:,} values to rank apart. Choose a coarser column.")
        counts = {name: np.bincount(positions, np.concatenate([summed[name], survey[name]])) for name in _COUNTS}
        summed = {"classes": classes, **{name: values.astype(np.int64) for name, values in counts.items()}}
    return summed | {"sample": np.concatenate(samples)}


class SumSurveys(RankStep[File]):
    version = 2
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

    version = 2
    result = Search

    search: Search
    surveys: tuple[File, ...]
    quota: Quota
    sampled: int

    def run(self, store: Store) -> Search:
        found = _summed(self.surveys, store)
        classes, total, before, inside = (found[name] for name in ("classes", *_COUNTS))
        old, wanted = self.search.read(classes, store), self.quota.wanted(classes, total)
        cut = np.maximum(wanted - 1, 0) - before  # the weight that the window has before it
        sample = found["sample"][np.lexsort(found["sample"].T[::-1])]
        positions, weights = np.searchsorted(classes, sample[:, 0]), sample[:, -1].astype(np.int64)
        sizes = np.bincount(positions, minlength=len(classes))
        is_early, is_late = cut < 0, (cut >= inside) & (total > 0)
        is_found = (np.bincount(positions, weights, len(classes)) == inside) & ~is_early & ~is_late

        # A light record stands for those too that were not drawn. `reach` is the weight before each in the sample.
        stands_for = np.maximum(weights, np.ceil(1 / old["rate"][positions]).astype(np.int64))
        reach, starts = offsets_of(np.where(is_found[positions], weights, stands_for)), offsets_of(sizes)[:-1]
        scale = (reach[starts + sizes] - reach[starts]) / np.maximum(inside, 1)
        middle = np.searchsorted(reach, reach[starts] + (cut * scale).astype(np.int64), "right") - 1 - starts

        # The new window reaches four standard deviations to each side of where the sample puts the cut.
        margin = np.where(is_found, 0, (2 * np.sqrt(sizes)).astype(np.int64) + 1)
        first, last = middle - margin, middle + margin
        window = {"low": old["low"].copy(), "high": old["high"].copy()}
        for end, at in (("low", first), ("high", last)):
            moves = (at >= 0) & (at < sizes)
            window[end][moves] = sample[(starts + at)[moves], 1:-1]
        spanned = reach[starts + np.clip(last + 1, 0, sizes)] - reach[starts + np.clip(first, 0, sizes)]
        expected = np.divide(spanned, scale, out=inside.astype(np.float64), where=scale > 0)
        is_stalled = (expected > _STALLED * inside) & ~is_early & ~is_late

        # One that has missed the cut gives way to all that lies on that side.
        window["low"][is_early], window["high"][is_early] = 0, old["low"][is_early]
        window["low"][is_late], window["high"][is_late] = old["high"][is_late], _LAST
        expected = np.maximum(np.select([is_early, is_late], [before, total - before - inside], expected), 1)

        rate = np.maximum(self.sampled / max(expected.sum(), 1), _LEAST_SAMPLED / expected)
        rate = np.where(is_stalled, np.maximum(rate, 4 * old["rate"]), rate)
        shown, largest = np.zeros_like(total), np.argsort(-total, kind="stable")[:_CUTS_SHOWN]
        shown[largest] = total[largest]
        totals = {one: int(total[classes == one].sum()) for one in self.quota.sizes}
        shortfalls = {one: weight for one, weight in totals.items() if weight < self.quota.sizes[one]}
        return Search(
            file=store.put_arrays(classes=classes, **window, rate=rate, wanted=wanted, total=shown),
            rounds=self.search.rounds + 1,
            is_over=bool(is_found.all() or shortfalls),
            shortfalls=shortfalls,
        )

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
        compared = _compare(keys[:-1] if self.entrants.keeps_ties else keys, cuts["low"], positions)
        signs = np.where(cuts["wanted"][positions] > 0, compared, np.int8(1))
        outranked = np.ones(len(is_entrant), np.uint8)
        outranked[is_entrant] = signs > 0
        at_cut = np.flatnonzero(signs == 0)
        own = np.broadcast_to(positions, signs.shape)[at_cut]
        rows = (keys[-1][at_cut] - self.entrants.place).astype(np.int64)
        listed = np.stack([rows, cuts["total"][own], cuts["wanted"][own]], axis=1)
        return Ranked(
            outranked=store.put_arrays(values=outranked), cut=store.put_arrays(values=listed[listed[:, 1] > 0])
        )


def find_cuts(run: Runner, parts: Collection[Part], contest: Contest) -> Search:
    # A power of two seldom changes as a corpus grows. So the first round is cached, whatever the quota.
    totals, quota = parts.totals, contest.quota
    weight = totals[BYTES if quota.in_tokens and totals[RECORDS] > SAMPLED / 8 else RECORDS]
    search = Search(file=None, rate=SAMPLED / 4 / 2 ** weight.bit_length())
    try:
        while not search.is_over:
            about = f"{contest.name}: round {search.rounds + 1}"
            surveys = run.reduce("process", _survey, parts, contest, search, about=about, light=True).files
            search = run.cached(Narrow(label=about, search=search, surveys=surveys, quota=quota, sampled=SAMPLED))
    except InputError as error:
        raise InputError(f"{contest.recipe_key}: {error}") from None
    return search


def _survey(run: StepRunner, part: Part, contest: Contest, search: Search) -> Surveys:
    if not (entrants := contest.entrants(run, part)):
        return Surveys()
    return Surveys(files=(run.cached(SurveyRanks(**part.about(contest.name), entrants=entrants, search=search)),))


def rank(run: StepRunner, part: Part, contest: Contest, search: Search) -> Ranked | None:
    """Which of a part's records are past the cut, unless the contest is not for that part."""
    if not (entrants := contest.entrants(run, part)):
        return None
    return run.cached(Rank(**part.about(contest.name), entrants=entrants, search=search))
