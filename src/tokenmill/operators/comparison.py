"""Operators whose verdict on a record depends on records in other parts. Those meet in a shuffle."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from tokenmill.core.ragged import Array, Ragged
from tokenmill.core.settings import SourceColumn
from tokenmill.core.storage.store import Store
from tokenmill.core.storage.texts import IN_KEY
from tokenmill.engine.increment import Ending
from tokenmill.engine.keys import key_of
from tokenmill.engine.masks import KEPT, first_reasons
from tokenmill.engine.part import Part
from tokenmill.engine.shuffle import Shuffle
from tokenmill.operators.base import Operator
from tokenmill.operators.cells import CLASS, classes_of, when_of
from tokenmill.operators.columns import RECEIVED, Batch, Cell, ColumnName, Columns, name_in_part

_DECISIVE = {"records", "origins", "columns", "hashes", "splitting", "masks"}
"""The fields of a part that a comparison may go by. While they stay the same, its records are not compared again."""


@dataclass(frozen=True, eq=False)
class Candidates:
    """The records of one part that are still kept when a comparison starts, and that meet its `when`."""

    recipe_key: str
    part: Part
    store: Store
    scope: Array | None = None
    """If it is given, these rows are the only candidates."""

    def key(self) -> str:
        return key_of(self.recipe_key, self.part.model_dump_json(include=_DECISIVE, context=IN_KEY))

    def among(self, rows: Array) -> Self:
        return replace(self, scope=rows)

    @cached_property
    def rows(self) -> Array:
        if self.scope is not None:
            return self.scope
        masks = (*self.part.masks, *when_of(self.part, self.recipe_key))
        return np.flatnonzero(first_reasons(masks, self.part.records, self.store) == KEPT)

    @cached_property
    def precedence(self) -> Array:
        """Each candidate's `Precedence` over its copies."""
        splits = self.part.splitting.assign(self.part.hashes.read(self.store), self.store)
        precedence: Array = np.array(self.part.splitting.precedences(), np.uint8)[splits[self.rows]]
        return precedence

    @cached_property
    def classes(self) -> Array:
        """A random uint64 for each candidate's value of `by`, or else 0. XOR with it keeps the values' keys apart."""
        has_classes = name_in_part(self.recipe_key, CLASS) in self.part.columns
        return self.read(CLASS) if has_classes else np.zeros(len(self.rows), np.uint64)

    def read(self, name: str, rows: Array | None = None) -> Any:
        """A column that one of the operator's helpers has written: for the candidates, or else for these rows."""
        column = self.part.columns[name_in_part(self.recipe_key, name)].read(self.store)
        rows = self.rows if rows is None else rows
        return column.take(rows) if isinstance(column, Ragged) else np.take(column, rows, axis=0)

    def origins(self, rows: Array) -> dict[str, Array]:
        """Where some records are from, as fields of a shuffle's rows."""
        pieces, lines = self.part.origins.places(rows, self.store)
        return {"origin_file": pieces, "origin_line": lines}


class Comparison(Operator):
    """An operator that works in three turns.

    Its `helpers` write columns in each part. `rounds` sends those through a shuffle, which ends with some rows for
    each part. `compute` gets these as the column RECEIVED.
    """

    passes: ClassVar[int] = 5
    """How many tasks it needs for each group of parts, at most. The size of groups is chosen by that."""

    @abstractmethod
    def count_keys(self, totals: Mapping[str, int]) -> float:
        """About how many keys it sends for parts with these totals."""

    @abstractmethod
    def rounds(self, shuffle: Shuffle[Candidates]) -> Ending:
        """Run the rounds of the shuffle."""

    def reads(self) -> Sequence[ColumnName]:
        return (RECEIVED,)


class Classify(Operator):
    version = 1
    stage = None
    cheap = True

    by: SourceColumn

    def reads(self) -> list[Cell]:
        return [Cell(self.by, required=True, key="by")]

    def writes(self) -> list[str]:
        return [CLASS]

    def compute(self, batch: Batch) -> Columns:
        return {CLASS: classes_of(batch[Cell(self.by)])}


class ComparisonBy(Comparison):
    """A comparison that can compare the records with each value of a column apart, by their `Candidates.classes`."""

    by: SourceColumn | None = None

    def helpers(self) -> list[Operator]:
        return [] if self.by is None else [Classify(by=self.by)]
