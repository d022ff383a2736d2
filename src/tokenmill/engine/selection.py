"""Which records of a part are kept, and in which split. Both are rules over stored columns, so neither copies text."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, TypeAlias

import numpy as np

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array
from tokenmill.core.storage.columns import ArrayColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine.facts import draw

KEPT = 0

Phase: TypeAlias = Literal["clean", "process", "annotate"]
"""The recipe key that an operator stands under."""

_Read: TypeAlias = Callable[[File], dict[str, Array]]


class _Mask(Frozen):
    """A reason to drop some of a part's records. A mask is `local` unless it depends on other parts."""

    reason: str
    phase: Phase
    local: bool = True


class Threshold(_Mask):
    """A mask that drops the records whose value is outside the bounds, which are inclusive, or is NaN."""

    column: ArrayColumn
    min: float | None = None
    max: float | None = None

    def drops(self, records: int, read: _Read) -> Array:
        values = read(self.column.file)[self.column.name].astype(np.float64)
        low, high = -np.inf if self.min is None else self.min, np.inf if self.max is None else self.max
        return ~((values >= low) & (values <= high))


class Listed(_Mask):
    """A mask that drops the records whose numbers are in some files."""

    files: tuple[File, ...]

    def drops(self, records: int, read: _Read) -> Array:
        dropped = np.zeros(records, bool)
        for file in self.files:
            dropped[read(file)["records"]] = True
        return dropped


Mask: TypeAlias = Threshold | Listed


def first_reasons(masks: tuple[Mask, ...], records: int, store: Store) -> Array:
    """For each record, the number from 1 of the first mask that drops it, or KEPT."""
    reasons = np.zeros(records, np.uint16)
    read = lru_cache(maxsize=1)(store.read_arrays)  # the masks of a rule set share one file
    for number, mask in enumerate(masks, 1):
        reasons[mask.drops(records, read) & (reasons == KEPT)] = number
    return reasons


class SplitRange(Frozen):
    """The records whose draw is at least `start`, and less than `stop`, go to `split`."""

    split: str
    start: float
    stop: float


class Splitting(Frozen):
    """How a source's records are divided among splits. `rest` gets those that are in none of the `ranges`."""

    rest: str
    ranges: tuple[SplitRange, ...] = ()
    seed: int = 0

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*(one.split for one in self.ranges), self.rest]))

    @property
    def rest_share(self) -> float:
        return 1 - sum(one.stop - one.start for one in self.ranges)

    def assign(self, hashes: Array) -> Array:
        """Each record's split, as its position in `names`."""
        names = self.names
        split = np.full(len(hashes), names.index(self.rest), np.int8)
        if self.ranges:
            draws = draw(hashes, self.seed, purpose=0)
            for one in self.ranges:
                split[(draws >= one.start) & (draws < one.stop)] = names.index(one.split)
        return split


@dataclass
class Verdicts:
    """What becomes of each record of a part.

    Record r is dropped for `reasons[reason[r] - 1]`, unless `reason[r]` is KEPT. Its split is `splits[split[r]]`.
    """

    hashes: Array
    splits: list[str]
    split: Array
    reasons: list[str]
    reason: Array

    def drop(self, reason: str, mask: Array) -> None:
        """A record is dropped for the first reason that applies."""
        self.reasons.append(reason)
        self.reason[mask & (self.reason == KEPT)] = len(self.reasons)

    def kept_in(self, split: str) -> Array:
        index = self.splits.index(split) if split in self.splits else -1
        return np.flatnonzero((self.split == index) & (self.reason == KEPT))

    def dropped(self) -> dict[str, int]:
        counts = Counter[str]()
        for reason, count in zip(self.reasons, np.bincount(self.reason)[1:].tolist(), strict=False):
            counts[reason] += count
        return dict(+counts)


class Selection(Frozen):
    """All that decides a part's verdicts. `hashes` are those of its text as it was loaded."""

    hashes: ArrayColumn
    splitting: Splitting
    masks: tuple[Mask, ...]

    def verdicts(self, store: Store) -> Verdicts:
        hashes, splitting = self.hashes.read(store), self.splitting
        reasons = first_reasons(self.masks, len(hashes), store)
        return Verdicts(hashes, splitting.names, splitting.assign(hashes), [m.reason for m in self.masks], reasons)
