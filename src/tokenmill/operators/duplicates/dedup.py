"""Exact copies, across all parts, by their 128-bit hashes.

`dedup` keeps one of each set of equal records. `held_out`, which needs no entry in a recipe, only parts the splits.
"""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Literal, Self

import numpy as np

from tokenmill.core.ragged import Array
from tokenmill.engine.group import Collection
from tokenmill.engine.part import RECORDS
from tokenmill.engine.shuffle import RECORD, Delivery, Shuffle, make_rows
from tokenmill.operators.base import Context, Operator
from tokenmill.operators.comparison import Candidates
from tokenmill.operators.duplicates.copies import COPY, DropCopies
from tokenmill.operators.duplicates.runs import repeated_keys, run_starts
from tokenmill.operators.hash_text import HASHES, HashRecords, HashText

_KEY = np.dtype(
    [("key", "<u8"), ("rest", "<u8"), *RECORD, ("origin_file", "<u4"), ("origin_line", "<i8"), ("precedence", "u1")]
)
"""A record's hash, of which `key` and `rest` are the two halves."""
_COPY = np.dtype(COPY)


class ExactCopies(DropCopies):
    """Of records with equal hashes, the *keeper* is the first of those with the best precedence."""

    @abstractmethod
    def gives_way(self, precedence: Array, of_keeper: Array) -> Array:
        """True for each copy that is dropped, given its precedence and its keeper's."""

    def helpers(self) -> list[Operator]:
        return [HashText()]

    def count_keys(self, totals: Mapping[str, int]) -> float:
        return totals[RECORDS]

    def compare(self, shuffle: Shuffle[Candidates]) -> Collection[Delivery]:
        hashes = shuffle.partition(self.hashes, _KEY)
        copies = shuffle.reduce(self.copies, _COPY, hashes)
        return shuffle.route_back(_COPY, copies)

    def hashes(self, candidates: Candidates) -> Array:
        key, rest = candidates.read(HASHES).T
        record = {"row": candidates.rows, "precedence": candidates.precedence, **candidates.origins(candidates.rows)}
        return make_rows(_KEY, len(key), key=key, rest=rest, **record)

    def copies(self, rows: Array) -> Array:
        order = repeated_keys(rows["key"])
        order = order[np.lexsort((rows["precedence"][order], rows["rest"][order], rows["key"][order]))]
        keeper_of_each = order[run_starts(rows["key"][order], rows["rest"][order])]
        goes = (keeper_of_each != order) & self.gives_way(rows["precedence"][order], rows["precedence"][keeper_of_each])
        copies, keepers = order[goes], keeper_of_each[goes]
        return make_rows(
            _COPY,
            len(copies),
            part=rows["part"][copies],
            row=rows["row"][copies],
            origin_part=rows["part"][keepers],
            origin_file=rows["origin_file"][keepers],
            origin_line=rows["origin_line"][keepers],
        )


class Dedup(ExactCopies):
    version = 3

    kind: Literal["dedup"] = "dedup"
    _hasher: Operator = HashText()

    def resolve(self, context: Context) -> Self:
        resolved = self.model_copy()
        resolved._hasher = HashRecords.of(context)
        return resolved

    def helpers(self) -> list[Operator]:
        return [self._hasher]

    def gives_way(self, precedence: Array, of_keeper: Array) -> Array:
        return np.ones(len(precedence), bool)


class HeldOut(ExactCopies):
    """Drops each record that has a copy of a better precedence. Equal text is a leak, whatever else differs."""

    version = 1

    def gives_way(self, precedence: Array, of_keeper: Array) -> Array:
        return precedence > of_keeper
