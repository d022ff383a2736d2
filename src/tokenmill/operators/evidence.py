"""What the report can find out about an operator afterwards: which records it was given, and what it made of them."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from tokenmill.core.display import plural, share, size
from tokenmill.core.ragged import Array
from tokenmill.core.settings import SourceColumn
from tokenmill.core.storage.columns import ArrayColumn
from tokenmill.core.storage.store import Store
from tokenmill.engine.masks import KEPT, first_reasons
from tokenmill.engine.part import Part, Visit
from tokenmill.operators.cells import Writer, cells_in, when_of
from tokenmill.operators.columns import VALUE, Cell, ColumnName, Rule, name_in_part
from tokenmill.operators.quoting import PartReader

Tally: TypeAlias = Counter[str]
"""An operator's figures. Those of single parts add up to those of the corpus."""

GIVEN, LEFT, BYTES_LEFT = "records given", "records left", "bytes left"
"""Figures that every operator's tally has."""

COST = ("dropped", "share", "text lost")
"""The titles of the columns that say what a rule has cost."""

_MOST_PARTS = 200
_MOST_VALUES = 2_000_000


def dropped_as(reason: str) -> str:
    """The name under which a tally counts the records that were dropped for a reason."""
    return f"dropped as {reason}"


def bytes_dropped_as(reason: str) -> str:
    """And that for their text, as the operator was given it."""
    return f"bytes dropped as {reason}"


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
    writers: Mapping[SourceColumn, Sequence[Writer]]
    reader: PartReader

    @property
    def visit(self) -> Visit:
        return self.part.visits[self.recipe_key]

    def has(self, name: ColumnName) -> bool:
        return name_in_part(self.recipe_key, name) in self.part.columns

    def read(self, name: ColumnName = VALUE) -> Any:
        """One of the operator's own columns, or a cell, for all the part's records."""
        if isinstance(name, Cell):
            return cells_in(self.part, name.column, self.writers.get(name.column, ())).read(self.store)
        column = self.part.columns[name_in_part(self.recipe_key, name)]
        return self.reader.array(column, self.store) if isinstance(column, ArrayColumn) else column.read(self.store)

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
        """The records that are left after the operator."""
        return np.flatnonzero(outlast(self._reasons, self.visit.stop_mask))

    def kept_with(self, column: str) -> Array:
        """Those of the `kept` whose value in one of the operator's columns is above zero."""
        kept = self.kept()
        rows: Array = kept[self.read(column)[kept] > 0]
        return rows

    def may_quote(self, *others: "Passage", is_needed: bool = False) -> bool:
        """Whether the report can afford the `text` of this part, and of the others."""
        return self.reader.may_quote(self.part, *(other.part for other in others), is_needed=is_needed)

    def text(self, row: int, *, after: bool = False) -> str:
        """A record's text as the operator was given it, or as it left it."""
        columns = self.visit.after if after else self.visit.before
        return "\n".join(self.reader.texts(columns[name], self.store).string(row) for name in self.visit.before)

    def origin(self, row: int) -> str:
        origins = self.reader.arrays(self.part.origins.file, self.store)
        return self.part.origins.at(origins["piece"][row], origins["line"][row])

    @cached_property
    def _mask_numbers(self) -> dict[str, int]:
        numbers = range(self.visit.first_mask, self.visit.stop_mask)
        return {self.part.masks[number].reason: number for number in numbers}

    @property
    def _reasons(self) -> Array:
        return self.reader.reasons(self.part, self.store)

    @cached_property
    def _meets(self) -> Array:
        meets: Array = first_reasons(when_of(self.part, self.recipe_key), self.part.records, self.store) == KEPT
        return meets


@dataclass(frozen=True)
class Evidence:
    """All that an operator's section is made from. If the `passages` are of a sample, the `tally` still counts all."""

    recipe_key: str
    name: str
    kind: str
    deferred: bool
    rules: Mapping[str, Rule]
    passages: Sequence[Passage]
    tally: Tally
    is_sample: bool = False

    @property
    def section_key(self) -> str:
        """Its name, in the characters that an artifact's key can have."""
        return "-".join(re.findall("[a-z0-9]+", self.name.lower()) or re.findall("[a-z0-9]+", self.kind))

    @property
    def given(self) -> int:
        return self.tally[GIVEN]

    def dropped(self, reason: str) -> int:
        return self.tally[dropped_as(reason)]

    def cost(self, reason: str) -> tuple[int, str, str]:
        """The cells under COST for one of its rules."""
        count = self.dropped(reason)
        return count, share(count, self.given), size(self.tally[bytes_dropped_as(reason)])

    def for_chart(self) -> Sequence[Passage]:
        """Parts from all over the corpus, as many as a chart needs."""
        parts, records = len(self.passages), sum(passage.part.records for passage in self.passages)
        step = max(-(-parts // _MOST_PARTS), min(records // _MOST_VALUES, parts), 1)
        return self.passages[::step]

    def scope_of_chart(self, records: int) -> str:
        """What the caption adds if the parts `for_chart`, with so many records, are not all that there are."""
        is_whole = len(self.for_chart()) == len(self.passages) and not self.is_sample
        return "" if is_whole else f" Counted in a sample of {plural(records, 'record')}."
