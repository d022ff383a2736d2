"""The padding that batches need, worked out from the histogram of lengths rather than by drawing them."""

from collections.abc import Sequence

import numpy as np

from tokenmill.core.ragged import Array
from tokenmill.shards.manifest import Bucket
from tokenmill.stages.bucket import Histogram

BATCH = 32


def padding_needed(buckets: Sequence[Bucket], histogram: Histogram) -> tuple[float, float]:
    """The padding in an epoch of batches from one bucket each, and in an epoch of random batches."""
    lengths, counts = histogram["length"], histogram["count"]
    cuts = np.searchsorted(lengths, [bucket.start for bucket in buckets[1:]])
    return sum(map(expected_padding, np.split(lengths, cuts), np.split(counts, cuts))), expected_padding(
        lengths, counts
    )


def expected_padding(lengths: Array, counts: Array) -> float:
    """Over all rows, when each batch is drawn without replacement. `lengths` are distinct and rising."""
    rows = int(counts.sum())
    drawn = np.arange(min(BATCH, rows))
    # The chance that a whole batch is at most each length.
    at_most = (np.maximum(np.cumsum(counts)[:, None] - drawn, 0) / (rows - drawn)).prod(axis=1)
    return float(rows * (np.diff(at_most, prepend=0) @ lengths) - counts @ lengths)
