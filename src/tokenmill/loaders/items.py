"""What an order draws from a split: its rows, the rows of one bucket, or with lanes, whole groups."""

from itertools import accumulate

import numpy as np

from tokenmill.core.ragged import Array, offsets_of
from tokenmill.loaders.shards import Shards
from tokenmill.loaders.streams import alike


class Items:
    """They are numbered across the shards, which count them as `rows`, `bucket_rows` or `groups`."""

    def __init__(self, shards: Shards, counted: str = "rows", bucket: int = 0) -> None:
        self.shards, self._counted, self.bucket = shards, counted, bucket
        sums = [getattr(page, counted) for page in shards.pages]
        self.page_starts = [0, *accumulate([some[bucket] for some in sums] if counted == "bucket_rows" else sums)]
        self._shard_starts: dict[int, Array] = {}

    def size(self, pages: range) -> int:
        return self.page_starts[pages.stop] - self.page_starts[pages.start]

    def counts(self, pages: range) -> Array:
        """The items of each shard of some pages."""
        counts = np.concatenate([self.shards.counts(page, self._counted) for page in pages]).astype(np.int64)
        return counts[:, self.bucket] if self._counted == "bucket_rows" else counts

    def firsts(self, numbers: Array) -> Array:
        """The first item of each of these shards."""
        firsts, first_shards = np.empty(len(numbers), np.int64), self.shards.first_shards
        for page, here in alike(np.searchsorted(first_shards, numbers, "right") - 1):
            firsts[here] = self._starts(page)[numbers[here] - first_shards[page]]
        return firsts

    def locate(self, items: Array) -> tuple[Array, Array]:
        """Each item's shard, and its number there."""
        numbers, within = np.empty_like(items), np.empty_like(items)
        for page, here in alike(np.searchsorted(self.page_starts, items, "right") - 1):
            starts = self._starts(page)
            at = np.searchsorted(starts, items[here], "right") - 1
            numbers[here], within[here] = self.shards.first_shards[page] + at, items[here] - starts[at]
        return numbers, within

    def _starts(self, page: int) -> Array:
        if page not in self._shard_starts:
            self._shard_starts[page] = self.page_starts[page] + offsets_of(self.counts(range(page, page + 1)))
        return self._shard_starts[page]


def items_of(shards: Shards) -> list[Items]:
    """Those of each bucket. Other layouts are one bucket."""
    if shards.split.buckets:
        return [Items(shards, "bucket_rows", bucket) for bucket in range(len(shards.split.buckets))]
    return [Items(shards, "groups" if shards.lanes > 1 else "rows")]
