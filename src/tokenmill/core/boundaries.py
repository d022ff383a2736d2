"""Where parts end: the one rule for cut files, streamed files and oversized groups.

A range larger than the limit is cut after its record with the lowest hash, and so are the two halves, until all fit.
A cut then depends only on the records within one limit of it, and parts average half the limit.

That needs no recursion. After a cut, look at the records that fit. The first whose hash is lower than the last cut's
has that cut in its range, so it is the next cut; if there is none, the lowest is. Ties go to the last, so that
identical records fill whole parts. What is left at the end stays in one part if it fits.
"""

from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from tokenmill.core.ragged import Array


def marks_of(records: Sequence[bytes]) -> tuple[Array, Array]:
    """Each record's hash, and its size with one byte for a line ending."""
    hashes = np.fromiter(map(xxh3_64_intdigest, records), np.uint64, len(records))
    return hashes, np.fromiter(map(len, records), np.int64, len(records)) + 1


class Cutter:
    """The rule as a machine, which takes records as they are read."""

    def __init__(self, limit: int) -> None:
        # The last line's ending may be missing, and a file of `limit` bytes must still be one part.
        self._limit = limit + 1
        self._hashes: list[Array] = []
        self._sizes: list[Array] = []
        self._size = 0
        self._last = np.uint64(0)

    def add(self, hashes: Array, sizes: Array) -> list[int]:
        """Take more records, and give the number of records in each part that is now complete. Some always remain."""
        self._hashes.append(hashes)
        self._sizes.append(sizes)
        self._size += int(sizes.sum())
        if self._size <= self._limit:
            return []
        hashes, sizes = np.concatenate(self._hashes), np.concatenate(self._sizes)
        ends = np.cumsum(sizes)
        counts, start, used = [], 0, 0
        while self._size - used > self._limit and start < len(hashes) - 1:
            window = hashes[start : max(int(ends.searchsorted(used + self._limit, "right")), start + 1)]
            lower = window < self._last
            count = int(lower.argmax()) + 1 if lower.any() else len(window) - int(window[::-1].argmin())
            counts.append(count)
            start += count
            used, self._last = int(ends[start - 1]), hashes[start - 1]
        self._hashes, self._sizes, self._size = [hashes[start:].copy()], [sizes[start:].copy()], self._size - used
        return counts
