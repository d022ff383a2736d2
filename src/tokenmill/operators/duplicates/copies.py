"""What `dedup` and `near_dedup` share: each part is told which of its records are copies, and of which records."""

from collections import Counter
from typing import Any

import numpy as np

from tokenmill.core.blocks import Block, Quoted, Samples, Table
from tokenmill.core.display import excerpt
from tokenmill.engine.shuffle import ORIGIN, RECORD
from tokenmill.operators.columns import RECEIVED, Batch, Columns, Rule
from tokenmill.operators.comparison import Comparison
from tokenmill.operators.evidence import Evidence, Passage

COPY = [*RECORD, *ORIGIN]
"""The fields of a row that tells a copy where the record is from that was kept in its place."""
_IS_COPY = ".is_copy"
_SHOWN = 5


class DropCopies(Comparison):
    """A comparison whose shuffle ends with a row of COPY for each record to drop."""

    stage = None
    cheap = True

    def writes(self) -> list[str]:
        return [_IS_COPY]

    def compute(self, batch: Batch) -> Columns:
        is_copy = np.zeros(len(batch), np.uint8)
        is_copy[batch[RECEIVED]["row"]] = 1
        return {_IS_COPY: is_copy}

    def rules(self) -> list[Rule]:
        return [Rule(_IS_COPY, max=0, shows_value=False)]


def largest_clusters(evidence: Evidence) -> list[Block]:
    """The records that have the most copies, each with one of them. A large build counts those in a sample of parts."""
    sizes: Counter[str] = Counter()
    examples: dict[str, tuple[Passage, int, float]] = {}
    for passage in evidence.passages:
        received = passage.visit.received
        if received is None or received.names is None:
            continue
        copies = received.read(passage.store)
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
