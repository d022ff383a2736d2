"""The funnel: what each operator was given of the finished parts, and what it left."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from tokenmill.core.ragged import Array, Texts
from tokenmill.engine.part import Part
from tokenmill.engine.selection import KEPT, Mask, first_reasons
from tokenmill.operators.base import Operation

LOADED = "load"
"""The key of the tally of the parts as they were loaded."""
GIVEN, LEFT, BYTES_LEFT = "records given", "records left", "bytes left"


def dropped_as(reason: str) -> str:
    """The key under which a tally counts the records that went for a reason."""
    return f"dropped as {reason}"


@dataclass(frozen=True, eq=False)
class Passage:
    """A finished part, seen at one operator. Its records are given as arrays of their numbers."""

    use: Operation
    part: Part

    @cached_property
    def numbers(self) -> list[int]:
        """Where the operator's masks are among the part's. Under `annotate`, those of others may have come between."""
        visit, reasons = self.part.applied[self.use.key], self.use.operator.reasons(self.use.name)
        later = range(visit.masks, len(self.part.masks))
        return [number for number in later if self.part.masks[number].reason in reasons][: visit.gained]

    @property
    def masks(self) -> dict[str, Mask]:
        return {self.part.masks[number].reason: self.part.masks[number] for number in self.numbers}

    @property
    def span(self) -> tuple[int, int]:
        """How many masks come before the operator, and how many have come after it."""
        before = self.part.applied[self.use.key].masks
        return (self.numbers[0], self.numbers[-1] + 1) if self.numbers else (before, before)

    @cached_property
    def _reasons(self) -> Array:
        return first_reasons(self.part.masks[: self.span[1]], self.part.records, self.part.store)

    def _number_of(self, reason: str) -> int:
        return next(number for number in self.numbers if self.part.masks[number].reason == reason)

    def reaching(self, reason: str | None = None) -> Array:
        """The records that nothing dropped before the operator, or before its mask with that reason."""
        return np.flatnonzero(_outlast(self._reasons, self.span[0] if reason is None else self._number_of(reason)))

    def dropped(self, reason: str) -> Array:
        return np.flatnonzero(self._reasons == self._number_of(reason) + 1)

    def kept(self) -> Array:
        return np.flatnonzero(self._reasons == KEPT)

    @cached_property
    def _given(self) -> list[Texts]:
        return [column.read(self.part.store) for column in self.part.applied[self.use.key].given]

    @cached_property
    def _left(self) -> list[Texts]:
        left = dict(zip(self.part.loaded_texts, self.part.applied[self.use.key].left, strict=True))
        return [left[name].read(self.part.store) for name in self.use.columns]

    def text(self, record: int, *, after: bool = False) -> str:
        """The fields that the operator reads, as it was given them or as it left them."""
        return "\n".join(texts.string(record) for texts in (self._left if after else self._given))

    def origin(self, record: int) -> str:
        return self.part.origins.of(record, self.part.store)


def _outlast(reasons: Array, masks: int) -> Array:
    """True for the records that the first so many masks keep."""
    outlast: Array = (reasons == KEPT) | (reasons > masks)
    return outlast


def tally_parts(operations: Sequence[Operation], parts: Iterable[Part]) -> dict[str, Counter[str]]:
    """Each operation's figures by its key, and LOADED. Those for any division of the parts add up, key by key.

    It reads the parts' text to count its bytes, so it does nothing for a recipe without `process`.
    """
    tallies = {key: Counter[str]() for key in (LOADED, *(use.key for use in operations))}
    if any(use.phase == "process" for use in operations):
        for part in parts:
            _add_part(operations, part, tallies)
    return tallies


def _add_part(operations: Sequence[Operation], part: Part, tallies: dict[str, Counter[str]]) -> None:
    reasons = first_reasons(part.masks, part.records, part.store)
    counts = np.bincount(reasons, minlength=len(part.masks) + 1).tolist()
    lengths = cache(lambda column: column.read(part.store).lengths)
    tallies[LOADED].update({LEFT: part.records, BYTES_LEFT: sum(text.size for text in part.loaded_texts.values())})
    for use in operations:
        tally, passage = tallies[use.key], Passage(use, part)
        left = _outlast(reasons, passage.span[1])
        tally[LEFT] += int(left.sum())
        for text in part.applied[use.key].left:
            tally[BYTES_LEFT] += text.size if left.all() else int(lengths(text)[left].sum())
        if use.covers(part):
            tally[GIVEN] += int(_outlast(reasons, passage.span[0]).sum())
            for number in passage.numbers:
                tally[dropped_as(part.masks[number].reason)] += counts[number + 1]
            tally.update(use.operator.tally(use, [part]))
