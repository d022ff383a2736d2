"""`dedup`: keeps one of each set of equal texts, across all parts, by their 128-bit hashes."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from tokenmill.core.ragged import Array
from tokenmill.engine.group import Collection
from tokenmill.engine.part import RECORDS
from tokenmill.engine.shuffle import RECORD, Delivery, Shuffle, make_rows
from tokenmill.operators.base import Operator
from tokenmill.operators.comparison import Candidates
from tokenmill.operators.duplicates.copies import COPY, DropCopies
from tokenmill.operators.duplicates.runs import repeated_keys, run_starts
from tokenmill.operators.hash_text import HASHES, HashText

_KEY = np.dtype(
    [("key", "<u8"), ("rest", "<u8"), *RECORD, ("origin_file", "<u4"), ("origin_line", "<i8"), ("train", "?")]
)
"""A record's hash, of which `key` and `rest` are the two halves."""
_COPY = np.dtype(COPY)


class Dedup(DropCopies):
    version = 2

    kind: Literal["dedup"] = "dedup"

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
        record = {"row": candidates.rows, "train": candidates.in_train, **candidates.origins(candidates.rows)}
        return make_rows(_KEY, len(key), key=key, rest=rest, **record)

    def copies(self, rows: Array) -> Array:
        """All but one of each set of equal hashes. The first that is held out stays, or else the first."""
        order = repeated_keys(rows["key"])
        order = order[np.lexsort((rows["train"][order], rows["rest"][order], rows["key"][order]))]
        keeper_of_each = order[run_starts(rows["key"][order], rows["rest"][order])]
        copies, keepers = order[keeper_of_each != order], keeper_of_each[keeper_of_each != order]
        return make_rows(
            _COPY,
            len(copies),
            part=rows["part"][copies],
            row=rows["row"][copies],
            origin_part=rows["part"][keepers],
            origin_file=rows["origin_file"][keepers],
            origin_line=rows["origin_line"][keepers],
        )
