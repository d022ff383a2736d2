"""What `dedup` and `near_dedup` share: each part is told which of its records are copies, and of which records."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from tokenmill.core.ragged import Array
from tokenmill.engine.delivery import CLUSTER, ORIGIN
from tokenmill.engine.exchange import RECORD
from tokenmill.operators.base import Operator
from tokenmill.operators.columns import RECEIVED, Batch, Columns, Rule
from tokenmill.operators.comparison import Candidates, ComparisonBy
from tokenmill.operators.duplicates.keep import PREFERENCE, WORDS, Keep, Prefer

COPY = [*RECORD, *ORIGIN, *CLUSTER]
"""The fields of a row that tells a copy where the record is from that was kept in its place."""
_IS_COPY, _COPIES = ".is_copy", ".copies"


class DropCopies(ComparisonBy):
    """A comparison whose shuffle ends with a row of COPY for each record to drop.

    If it `counts`, keepers get such rows too, in which `copies` says how many were dropped for them. In others it is 0.
    """

    stage = None
    cheap = True
    on_request = (_COPIES,)

    keep: Keep | None = None
    _counts: bool = False

    @property
    def counts(self) -> bool:
        return self._counts

    def requested(self) -> Self:
        counting = self.model_copy()
        counting._counts = True
        return counting

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"counts": self.counts}

    def helpers(self) -> list[Operator]:
        return [*super().helpers(), *([Prefer(keep=self.keep)] if self.keep else [])]

    @property
    def preference_field(self) -> list[Any]:
        """What `keep` adds to the rows that are compared."""
        return [("preference", "<u8", WORDS)] if self.keep else []

    @property
    def copies_field(self) -> list[Any]:
        return [("copies", "<u4")] if self.counts else []

    def preferences(self, candidates: Candidates, rows: Array | None = None) -> dict[str, Array]:
        """The `preference_field` of the candidates, or else of these rows."""
        return {"preference": candidates.read(PREFERENCE, rows)} if self.keep else {}

    def by_preference(self, rows: Any, positions: Array) -> Sequence[Array]:
        """Keys for `np.lexsort` that put the preferred first, among some positions in rows that have that field."""
        return list(rows["preference"][positions].T[::-1]) if self.keep else []

    def writes(self) -> list[str]:
        return [_IS_COPY, _COPIES] if self.counts else [_IS_COPY]

    def compute(self, batch: Batch) -> Columns:
        is_copy, copies = np.zeros(len(batch), np.uint8), np.ones(len(batch), np.int64)
        if received := batch[RECEIVED]:
            is_copy[only_copies(received)["row"]] = 1
            np.add.at(copies, received["row"], received.get("copies", 0))
        return {_IS_COPY: is_copy, _COPIES: copies - is_copy} if self.counts else {_IS_COPY: is_copy}

    def rules(self) -> list[Rule]:
        return [Rule(_IS_COPY, max=0, shows_value=False)]


def only_copies(received: dict[str, Array]) -> dict[str, Array]:
    """What a part has received, without the rows for its keepers."""
    if "copies" not in received:
        return received
    return {name: values[received["copies"] == 0] for name, values in received.items()}
