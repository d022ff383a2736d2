"""What `dedup` and `near_dedup` share: each part is told which of its records are copies, and of which records."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from tokenmill.core.blocks import Block, Quoted, Samples, Table
from tokenmill.core.display import excerpt
from tokenmill.core.ragged import Array
from tokenmill.engine.delivery import CLUSTER, ORIGIN
from tokenmill.engine.exchange import RECORD
from tokenmill.operators.base import Operator
from tokenmill.operators.columns import RECEIVED, Batch, Columns, Rule
from tokenmill.operators.comparison import Candidates, ComparisonBy
from tokenmill.operators.duplicates.keep import PREFERENCE, WORDS, Keep, Prefer
from tokenmill.operators.evidence import Evidence, Passage

COPY = [*RECORD, *ORIGIN, *CLUSTER]
"""The fields of a row that tells a copy where the record is from that was kept in its place."""
_IS_COPY, _COPIES = ".is_copy", ".copies"
_SHOWN = 5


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


def largest_clusters(evidence: Evidence) -> list[Block]:
    """The records that have the most copies, each with one of them. A large build counts those in a sample of parts."""
    sizes: Counter[str] = Counter()
    examples: dict[str, tuple[Passage, int, float]] = {}
    for passage in evidence.passages:
        received = passage.visit.received
        if received is None or received.names is None:
            continue
        copies = only_copies(received.read(passage.store))
        names: Any = passage.store.read_json(received.names)
        keepers = copies["origin_file"].astype(np.int64) << 40 | copies["origin_line"]
        _, firsts, counts = np.unique(keepers, return_index=True, return_counts=True)
        for first, count in zip(firsts.tolist(), counts.tolist(), strict=True):
            keeper = f"{names[copies['origin_file'][first]]}:{copies['origin_line'][first]}"
            sizes[keeper] += count
            examples.setdefault(keeper, (passage, copies["row"][first], copies["value"][first]))
    dropped = evidence.dropped(evidence.name)
    counted = Table(["Records", "count"], [("read", evidence.given), ("dropped as copies", dropped)])
    if not (largest := sizes.most_common(_SHOWN)):
        return [counted]
    caption = "The largest clusters" + ("" if sizes.total() == dropped else f", among {sizes.total():,} of the copies")
    samples = []
    for keeper, _ in largest:
        passage, row, similarity = examples[keeper]
        heading = f"a copy of {keeper}, {similarity:.0%} alike: {passage.origin(row)}"
        samples.append((heading, excerpt(passage.text(row))))
    clusters = Table(["Kept", "copies dropped"], [(Quoted(keeper), size) for keeper, size in largest], caption)
    return [counted, clusters, Samples(samples)]
