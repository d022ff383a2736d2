"""A table from pairs of numbers to numbers, all below NONE. It is a cuckoo table of `pair << BITS | value`."""

import numpy as np

from tokenmill.core.kernels import get, inlined, kernel, put
from tokenmill.core.ragged import Array

BITS = 21
NONE = (1 << BITS) - 1

_MIX_A, _MIX_B = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D
_MOST_MOVES = 500


def pair_table(rows: Array) -> Array:
    """Each row is left, right and value. No pair may be listed twice."""
    entries = (rows[:, 0] << BITS | rows[:, 1]) << BITS | rows[:, 2]
    table = np.full(1 << (len(entries) * 2 + 8).bit_length(), -1, np.int64)
    while not _fill(table, entries):
        table = np.full(2 * len(table), -1, np.int64)
    return table


@inlined
def _slots(table: Array, pair: int) -> tuple[int, int]:
    return pair * _MIX_A >> 38 & len(table) - 1, pair * _MIX_B >> 38 & len(table) - 1


@kernel
def _fill(table: Array, entries: Array) -> bool:
    for index in range(len(entries)):
        entry, slot, moves = get(entries, index), -1, 0
        while entry != -1:
            one, other = _slots(table, entry >> BITS)
            slot = other if slot == one else one
            evicted = get(table, slot)
            put(table, slot, entry)
            entry, moves = evicted, moves + 1
            if moves > _MOST_MOVES:
                return False
    return True


@inlined
def value_of(table: Array, left: int, right: int) -> int:
    """A pair's value, or NONE. There is no branch: hits and misses alternate unpredictably."""
    pair = left << BITS | right
    one, other = _slots(table, pair)
    wanted = pair << BITS
    found = min(np.uint64(get(table, one) ^ wanted), np.uint64(get(table, other) ^ wanted))
    return np.int64(min(found, np.uint64(NONE)))  # type: ignore[return-value]
