"""Finding the positions inside a pretoken that no merge can cross.

A script without spaces gives long pretokens that never repeat. Cut at such positions they give the same ids, and short
pretokens that the cache holds. A merge's *seam* is the last two bytes of its left token and the first three of its
right, or as many as they have. The table is a set of hashed seams; a false hit only forgoes a cut.
"""

import numpy as np

from tokenmill.kernels import get, inlined
from tokenmill.ragged import Array

NO_SEAMS = np.empty(0, np.uint8)

_BITS = 20
_MIX = 0x2545F4914F6CDD1D
_MASKS = tuple((1 << 8 * (2 + right)) - (1 << 8 * (2 - left)) for left in (1, 2) for right in (1, 2, 3))


def seam_table(merges: Array, spellings: list[bytes]) -> Array:
    seams = [
        int.from_bytes(spellings[left][-2:].rjust(2, b"\0") + spellings[right][:3], "little")
        for left, right in merges.tolist()
        if spellings[right][0] >= 0xE0
    ]
    table = np.zeros(1 << _BITS, bool)
    table[np.array(seams, np.int64) * _MIX >> 64 - _BITS & (1 << _BITS) - 1] = True
    return np.packbits(table, bitorder="little")


@inlined
def crossable(seams: Array, around: int) -> int:
    """1 if a merge might join the second and third of these eight bytes, else 0."""
    found = 0
    for mask in _MASKS:
        bit = (around & mask) * _MIX >> 64 - _BITS & (1 << _BITS) - 1
        found |= get(seams, bit >> 3) >> (bit & 7)
    return found & 1
