"""What the report can find out about an operator afterwards: which records it was given, and what it made of them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from tokenmill.core.ragged import Array, Texts
from tokenmill.core.settings import SourceColumn
from tokenmill.core.storage.store import Store
from tokenmill.engine.masks import KEPT, first_reasons
from tokenmill.engine.part import Part, Visit
from tokenmill.operators.cells import Writer, cells_in, when_of
from tokenmill.operators.columns import VALUE, Cell, ColumnName, Rule, name_in_part

Tally: TypeAlias = Counter[str]
"""An operator's figures. Those of single parts add up to those of the corpus."""

GIVEN, LEFT, BYTES_LEFT = "records given", "records left", "bytes left"
"""Figures that every operator's tally has."""

_MOST_PARTS = 200
_MOST_VALUES = 2_000_000


def dropped_as(reason: str) -> str:
    """The name under which a tally counts the records that were dropped for a reason."""
    return f"dropped as {reason}"


def outlast(reasons: Array, masks: int) -> Array:
    """True for the records that the first so many masks keep, given the result of `first_reasons`."""
    kept: Array = (reasons == KEPT) | (reasons > masks)
    return kept


@dataclass(frozen=True, eq=False)
class Passage:
    """A finished part, as it passed one operator. Records are given as arrays of their rows."""

    recipe_key: str
    part: Part
    store: Store
    writers: Mapping[SourceColumn, Sequence[Writer]] = field(default_factory=dict)

    @property
    def visit(self) -> Visit:
        return self.part.visits[self.recipe_key]

    def has(self, name: ColumnName) -> bool:
        return name_in_part(self.recipe_key, name) in self.part.columns

    def read(self, name: ColumnName = VALUE) -> Any:
        """One of the operator's own columns, or a cell, for all the part's records."""
        if isinstance(name, Cell):
            return cells_in(self.part, name.column, self.writers.get(name.column, ())).read(self.store)
        return self.part.columns[name_in_part(self.recipe_key, name)].read(self.store)

    def reaching(self, reason: str | None = None) -> Array:
        """The records that nothing dropped before the operator, or before its rule with this reason.

        Those that fail its `when` pass it by.
        """
        masks_before = self.visit.first_mask if reason is None else self._mask_numbers[reason]
        return np.flatnonzero(outlast(self._reasons, masks_before) & self._meets)

    def dropped(self, reason: str) -> Array:
        if reason not in self._mask_numbers:
            return np.empty(0, np.int64)
        return np.flatnonzero(self._reasons == self._mask_numbers[reason] + 1)

    def kept(self) -> Array:
        return np.flatnonzero(self._reasons == KEPT)

    def text(self, row: int, *, after: bool = False) -> str:
        """A record's text as the operator was given it, or as it left it."""
        return "\n".join(texts.string(row) for texts in (self._after if after else self._before))

    def origin(self, row: int) -> str:
        return self.part.origins.of(row, self.store)

    @cached_property
    def _mask_numbers(self) -> dict[str, int]:
        numbers = range(self.visit.first_mask, self.visit.stop_mask)
        return {self.part.masks[number].reason: number for number in numbers}

    @cached_property
    def _reasons(self) -> Array:
        return first_reasons(self.part.masks[: self.visit.stop_mask], self.part.records, self.store)

    @cached_property
    def _meets(self) -> Array:
        meets: Array = first_reasons(when_of(self.part, self.recipe_key), self.part.records, self.store) == KEPT
        return meets

    @cached_property
    def _before(self) -> list[Texts]:
        return [column.read(self.store) for column in self.visit.before.values()]

    @cached_property
    def _after(self) -> list[Texts]:
        return [self.visit.after[name].read(self.store) for name in self.visit.before]


@dataclass(frozen=True)
class Evidence:
    """All that an operator's section is made from. The `passages` may be a sample, but the `tally` counts all parts."""

    recipe_key: str
    name: str
    kind: str
    section_key: str
    deferred: bool
    rules: Mapping[str, Rule]
    passages: Sequence[Passage]
    tally: Tally

    @property
    def given(self) -> int:
        return self.tally[GIVEN]

    def dropped(self, reason: str) -> int:
        return self.tally[dropped_as(reason)]

    def for_chart(self) -> Sequence[Passage]:
        """Parts from all over the corpus, as many as a chart needs."""
        parts, records = len(self.passages), sum(passage.part.records for passage in self.passages)
        step = max(-(-parts // _MOST_PARTS), min(records // _MOST_VALUES, parts), 1)
        return self.passages[::step]
