"""Exact copies, across all parts, by their 128-bit hashes.

`dedup` keeps one of each set of equal records. `held_out`, which needs no entry in a recipe, only parts the splits.
"""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Literal, Self

import numpy as np

from tokenmill.core.ragged import Array
from tokenmill.engine.exchange import RECORD, RowType, join_rows, make_rows
from tokenmill.engine.increment import Ending
from tokenmill.engine.part import RECORDS
from tokenmill.engine.shuffle import Shuffle
from tokenmill.operators.base import Context, Operator
from tokenmill.operators.comparison import Candidates
from tokenmill.operators.duplicates.copies import COPY, DropCopies
from tokenmill.operators.duplicates.runs import repeated_keys, run_starts
from tokenmill.operators.hash_text import HASHES, HashRecords, HashText

_KEY = [("key", "<u8"), ("rest", "<u8"), *RECORD, ("origin_file", "<u4"), ("origin_line", "<i8"), ("precedence", "u1")]
"""A record's hash, of which `key` and `rest` are the two halves."""


class ExactCopies(DropCopies):
    """Of records with equal hashes, the *keeper* is the first of the best by precedence, and then by `keep`."""

    _hasher: Operator = HashText()

    @abstractmethod
    def gives_way(self, precedence: Array, of_keeper: Array) -> Array:
        """True for each copy that is dropped, given its precedence and its keeper's."""

    def helpers(self) -> list[Operator]:
        return [self._hasher, *super().helpers()]

    def count_keys(self, totals: Mapping[str, int]) -> float:
        return totals[RECORDS]

    @property
    def _key_row(self) -> RowType:
        return np.dtype([*_KEY, *self.preference_field])

    @property
    def _copy_row(self) -> RowType:
        return np.dtype([*COPY, *self.copies_field])

    def rounds(self, shuffle: Shuffle[Candidates]) -> Ending:
        hashes = shuffle.partition(self.hashes, self._key_row)
        copies = shuffle.reduce(self.copies, self._copy_row, hashes)
        return shuffle.route_back(self._copy_row, copies)

    def hashes(self, candidates: Candidates) -> Array:
        key, rest = candidates.read(HASHES).T
        record = {"row": candidates.rows, "precedence": candidates.precedence, **candidates.origins(candidates.rows)}
        record |= self.preferences(candidates)
        return make_rows(self._key_row, len(key), key=key ^ candidates.classes, rest=rest, **record)

    def copies(self, rows: Array) -> Array:
        order = repeated_keys(rows["key"])
        keys = (rows[name][order] for name in ("precedence", "rest", "key"))
        order = order[np.lexsort((*self.by_preference(rows, order), *keys))]
        keeper_of_each = order[run_starts(rows["key"][order], rows["rest"][order])]
        goes = (keeper_of_each != order) & self.gives_way(rows["precedence"][order], rows["precedence"][keeper_of_each])

        def told(records: Array, keepers: Array, **fields: Array | bool) -> Array:
            fields |= {name: rows[name][records] for name in ("part", "row")}
            fields |= {name: rows[name][keepers] for name in ("origin_file", "origin_line")}
            fields |= {"origin_part": rows["part"][keepers], "cluster": rows["key"][records]}
            return make_rows(self._copy_row, len(records), **fields)

        verdicts = told(order, keeper_of_each, is_told=goes)
        if not self.counts:
            return verdicts
        keepers, counts = np.unique(keeper_of_each[goes], return_counts=True)
        return join_rows(self._copy_row, [verdicts, told(keepers, keepers, copies=counts, is_told=True)])


class Dedup(ExactCopies):
    version = 3
    needs_text = False

    kind: Literal["dedup"] = "dedup"

    def resolve(self, context: Context) -> Self:
        resolved = self.model_copy()
        resolved._hasher = HashRecords.of(context)
        return resolved

    def gives_way(self, precedence: Array, of_keeper: Array) -> Array:
        return np.ones(len(precedence), bool)


class HeldOut(ExactCopies):
    """Drops each record that has a copy of a better precedence. Equal text is a leak, whatever else differs."""

    version = 1

    def gives_way(self, precedence: Array, of_keeper: Array) -> Array:
        return precedence > of_keeper
