"""Which records of a part are kept, and in which split. It is a mask over stored columns, so it encodes nothing."""

from dataclasses import dataclass

import numpy as np

from tokenmill.frozen import Frozen
from tokenmill.ragged import Array
from tokenmill.recipe.model import TRAIN, Recipe
from tokenmill.steps.facts import draw
from tokenmill.steps.load import Part
from tokenmill.storage.folder import File
from tokenmill.storage.store import Store

KEPT = 0


@dataclass
class Verdicts:
    """Record r is dropped for `reasons[reason[r] - 1]`, unless `reason[r]` is KEPT. Its split is `splits[split[r]]`."""

    hashes: Array
    splits: list[str]
    split: Array
    reasons: list[str]
    reason: Array

    def drop(self, reason: str, mask: Array) -> None:
        """A record is dropped for the first reason that applies."""
        self.reasons.append(reason)
        self.reason[mask & (self.reason == KEPT)] = len(self.reasons)

    def rows(self, split: str) -> Array:
        index = self.splits.index(split) if split in self.splits else -1
        return np.flatnonzero((self.split == index) & (self.reason == KEPT))

    def dropped(self) -> dict[str, int]:
        counts = np.bincount(self.reason, minlength=len(self.reasons) + 1)[1:].tolist()
        return {reason: count for reason, count in zip(self.reasons, counts, strict=True) if count}


class Selection(Frozen):
    """`shares` are those of the splits other than `rest`, which gets what they leave."""

    facts: File
    min_chars: int
    max_chars: int | None
    rest: str
    shares: tuple[tuple[str, float], ...]
    seed: int
    duplicates: tuple[File, ...] = ()

    @classmethod
    def of(cls, recipe: Recipe, part: Part) -> "Selection":
        named = recipe.sources[part.source].split
        shares = () if named else tuple(sorted(item for item in recipe.splits.items() if item[0] != TRAIN))
        return cls(
            facts=part.stored.facts,
            min_chars=recipe.clean.min_chars,
            max_chars=recipe.clean.max_chars,
            rest=named or TRAIN,
            shares=shares,
            seed=recipe.seed if shares else 0,
        )

    def verdicts(self, store: Store) -> Verdicts:
        facts = store.read_arrays(self.facts)
        hashes, chars = facts["hash"], facts["chars"]
        split = np.zeros(len(chars), np.int8)
        if self.shares:
            bounds = np.cumsum([share for _, share in self.shares])
            split[:] = np.searchsorted(bounds, draw(hashes, self.seed, purpose=0), "right")
        splits = [*(name for name, _ in self.shares), self.rest]
        verdicts = Verdicts(hashes, splits, split, [], np.zeros(len(chars), np.uint8))
        verdicts.drop("empty", chars < min(self.min_chars, 1))
        verdicts.drop("too_short", chars < self.min_chars)
        if self.max_chars is not None:
            verdicts.drop("too_long", chars > self.max_chars)
        if self.duplicates:
            repeated = np.zeros(len(chars), bool)
            for file in self.duplicates:
                repeated[store.read_arrays(file)["rows"]] = True
            verdicts.drop("duplicate", repeated)
        return verdicts
