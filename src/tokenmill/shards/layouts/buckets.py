"""`buckets`: records, grouped by length. Bucket i holds the lengths from its start up to the next one's."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import Field

from tokenmill.core.ragged import Array, offsets_of, positions_in
from tokenmill.shards.layouts.records import RecordLayout


class Buckets(RecordLayout):
    kind: Literal["buckets"] = "buckets"
    count: int = Field(8, gt=0, le=1024)
    by: str | None = None
    bounds: Literal["optimal", "quantiles"] = "optimal"

    @property
    def bucketed_by(self) -> str | None:
        return self.by

    def for_fields(self, text_fields: Sequence[str]) -> Self:
        return self.model_copy(update={"by": self.by or text_fields[0]})

    def bucket_starts(self, lengths: Array, counts: Array) -> list[int]:
        return bucket_starts(lengths, counts, self.count, self.bounds)


def bucket_starts(lengths: Array, counts: Array, count: int, rule: Literal["optimal", "quantiles"]) -> list[int]:
    """The smallest length in each of at most `count` buckets. `counts[i]` rows have the length `lengths[i]`, rising.

    `optimal` needs the least padding to bring every row to its bucket's longest.
    `quantiles` gives each bucket an equal share of the distinct lengths.
    """
    distinct = len(lengths)
    count = min(count, distinct)
    if rule == "quantiles" or count == distinct:
        firsts = [bucket * distinct // count for bucket in range(count)]
    else:
        firsts = _optimal(np.asarray(lengths, np.int64), offsets_of(counts), count)
    return [int(lengths[first]) for first in firsts]


def _optimal(lengths: Array, rows_before: Array, count: int) -> list[int]:
    """Dynamic programming. `cost[j]` is the least padded size of lengths 0 to j in the buckets so far."""
    cost = rows_before[1:] * lengths
    first, choices = np.zeros(len(lengths), np.int32), []
    for bucket in range(1, count):
        cost, first = _add_bucket(lengths, rows_before, cost, first, bucket)
        choices.append(first)
    firsts = [len(lengths)]
    for first in reversed(choices):
        firsts.append(int(first[firsts[-1] - 1]))
    return [0, *firsts[:0:-1]]


def _add_bucket(lengths: Array, rows_before: Array, cost: Array, earlier: Array, bucket: int) -> tuple[Array, Array]:
    """For each last length j, the least cost with one more bucket, and where that bucket then begins.

    The best beginning never falls as j rises, nor below `earlier`, the answer for one bucket fewer. So solve the middle
    j, then the middles of the halves, each between its neighbours' answers: O(n log n), a level at a time.
    """
    size = len(lengths)
    best, first = np.zeros(size, np.int64), np.zeros(size, np.int32)
    gap = 1 << (size - bucket).bit_length()
    while gap := gap // 2:
        last = np.arange(bucket + gap - 1, size, 2 * gap)
        low = np.where(last - gap >= bucket, first[np.maximum(last - gap, 0)], bucket)
        low = np.maximum(low, earlier[last])
        high = np.minimum(np.where(last + gap < size, first[np.minimum(last + gap, size - 1)], size), last)
        tries = high - low + 1
        begin, end = np.repeat(low, tries) + positions_in(tries), np.repeat(last, tries)
        tried = cost[begin - 1] + (rows_before[end + 1] - rows_before[begin]) * lengths[end]
        bounds = offsets_of(tries)[:-1]
        best[last] = np.minimum.reduceat(tried, bounds)
        first[last] = np.minimum.reduceat(np.where(tried == best[end], begin, size), bounds)
    return best, first
