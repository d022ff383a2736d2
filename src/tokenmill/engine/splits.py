"""Which split each record goes to, and what its split and its part's masks together make of it.

Each record draws a number in [0, 1) from its hash, and each held-out split owns some ranges of those numbers. A source
that names its split draws nothing. The records that a sized split has pinned are *reserved* for it, whatever they draw.
"""

from collections import Counter
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from pydantic import Field

from tokenmill.core.frozen import Frozen
from tokenmill.core.hashing import draw
from tokenmill.core.ragged import Array
from tokenmill.core.settings import TRAIN
from tokenmill.core.storage.columns import ArrayColumn
from tokenmill.core.storage.store import Store
from tokenmill.engine.masks import KEPT, Mask, first_reasons


class Precedence(IntEnum):
    """Which of two copies stays, by how each came to its split: the one with the lower number."""

    RESERVED = 0
    """It was chosen to be held out, as a test set is. So train must not have it."""
    TRAIN = 1
    DRAWN = 2
    """A share has held it out by chance. It gives way, since a model may have been trained on its copy already."""


class SplitRange(Frozen):
    """The records whose draw is at least `start`, and less than `stop`, go to `split`."""

    split: str
    start: float
    stop: float


class Reserved(Frozen):
    """The `column` has n for each record that is reserved for `splits[n - 1]`, and 0 for the others."""

    splits: tuple[str, ...]
    column: ArrayColumn


class Splitting(Frozen):
    """How a source's records are divided among splits. `rest` gets those that are in none of the `ranges`."""

    rest: str
    ranges: tuple[SplitRange, ...] = ()
    seed: int = 0
    reserved: Reserved | None = Field(None, exclude_if=lambda reserved: reserved is None)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self._sized, *(one.split for one in self.ranges), self.rest]))

    @property
    def _sized(self) -> tuple[str, ...]:
        return self.reserved.splits if self.reserved else ()

    @property
    def rest_share(self) -> float:
        return 1 - sum(one.stop - one.start for one in self.ranges)

    def assign(self, hashes: Array, store: Store) -> Array:
        """Each record's split, as its position in `names`."""
        names = self.names
        split = np.full(len(hashes), names.index(self.rest), np.int8)
        if self.ranges:
            draws = draw(hashes, self.seed, purpose=0)
            for one in self.ranges:
                split[(draws >= one.start) & (draws < one.stop)] = names.index(one.split)
        if self.reserved:
            numbers = self.reserved.column.read(store)
            split[numbers > 0] = numbers[numbers > 0] - 1
        return split

    def precedences(self) -> list[Precedence]:
        """That of the records in each split of `names`."""
        known = {**dict.fromkeys((one.split for one in self.ranges), Precedence.DRAWN), TRAIN: Precedence.TRAIN}
        return [known.get(name, Precedence.RESERVED) for name in self.names]


class TrainColumn(Frozen):
    """A column that is worked out when it is read. It is True for each record that goes to the train split."""

    hashes: ArrayColumn
    splitting: Splitting

    def read(self, store: Store) -> Array:
        is_train = np.array([name == TRAIN for name in self.splitting.names])
        flags: Array = is_train[self.splitting.assign(self.hashes.read(store), store)]
        return flags


@dataclass
class Verdicts:
    """What becomes of each record of a part.

    The record in row r is dropped for `reasons[reason[r] - 1]`, unless `reason[r]` is KEPT. Its split is
    `splits[split[r]]`.
    """

    hashes: Array
    splits: list[str]
    split: Array
    reasons: list[str]
    reason: Array

    def drop(self, reason: str, dropped: Array) -> None:
        """Drop the records that are marked True. One that is dropped already keeps its first reason."""
        self.reasons.append(reason)
        self.reason[dropped & (self.reason == KEPT)] = len(self.reasons)

    def kept_in(self, split: str) -> Array:
        """The rows of the records that a split gets."""
        position = self.splits.index(split) if split in self.splits else -1
        return np.flatnonzero((self.split == position) & (self.reason == KEPT))

    def dropped(self) -> dict[str, int]:
        """How many records each reason has dropped, if any."""
        counts = Counter[str]()
        for reason, count in zip(self.reasons, np.bincount(self.reason)[1:].tolist(), strict=False):
            counts[reason] += count
        return dict(+counts)


class Selection(Frozen):
    """All that decides a part's verdicts, for a step to have as one field."""

    hashes: ArrayColumn
    splitting: Splitting
    masks: tuple[Mask, ...]

    def verdicts(self, store: Store) -> Verdicts:
        hashes = self.hashes.read(store)
        return Verdicts(
            hashes=hashes,
            splits=self.splitting.names,
            split=self.splitting.assign(hashes, store),
            reasons=[mask.reason for mask in self.masks],
            reason=first_reasons(self.masks, len(hashes), store),
        )
