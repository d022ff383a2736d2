"""Cutting pretokens at positions that no merge can cross.

A script without spaces gives long pretokens that never repeat. Cut at such positions they give the same ids, and short
pretokens that the cache holds. A merge's *seam* is the last two bytes of its left token and the first three of its
right, or as many as they have. The table is a set of hashed seams; a false hit only forgoes a cut. Cuts are made only
before characters of three bytes or more.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from tokenmill.core.kernels import get, inlined, kernel, load64, put
from tokenmill.core.ragged import Array
from tokenmill.tokenizers.bpe.model import LEFT, RIGHT, BpeModel
from tokenmill.tokenizers.kernels.pretokens import SHORT

_BITS = 22
_MIX = 0x2545F4914F6CDD1D
_WIDE = 0xE0
_BYTES_FOR_A_WORD = 256  # of text, for each eight bytes that are not all ASCII
_HIGH_BITS = 0x8080808080808080 - (1 << 64)
_SIZES = [*((left, right) for left in (1, 2) for right in (1, 2, 3)), (0, 3), (1, 0), (2, 0)]
_MASKS = tuple((1 << 8 * (2 + right)) - (1 << 8 * (2 - left)) for left, right in _SIZES)


def seam_table(model: BpeModel, whole: Iterable[bytes]) -> Array:
    """A `whole` token must be neither cut nor cut out, for it counts only as a pretoken of its own."""
    data, offsets = np.append(model.spellings.values, np.zeros(3, np.uint8)), model.spellings.offsets
    lengths = model.spellings.lengths
    tails = sum((data[offsets[1:] - 1 - at] * (lengths > at)).astype(np.int64) << 8 * (1 - at) for at in range(2))
    heads = sum((data[offsets[:-1] + at] * (lengths > at)).astype(np.int64) << 8 * (2 + at) for at in range(3))
    merges = model.merges[data[offsets[model.merges[:, RIGHT]]] >= _WIDE]
    of_merges = np.take(tails, merges[:, LEFT]) | np.take(heads, merges[:, RIGHT])
    seams = np.append(of_merges, np.fromiter(_seams_of_whole(whole), np.int64))
    table = np.zeros(1 << _BITS, bool)
    table[seams * _MIX >> 64 - _BITS & (1 << _BITS) - 1] = True
    return np.packbits(table, bitorder="little")


def _seams_of_whole(tokens: Iterable[bytes]) -> Iterator[int]:
    for token in tokens:
        for at in [*(at for at, byte in enumerate(token) if byte >= _WIDE), len(token)]:
            yield int.from_bytes(token[:at][-2:].rjust(2, b"\0") + token[at : at + 3], "little")


@inlined
def _crossable(seams: Array, around: int) -> int:
    """1 if a merge might join the second and third of these eight bytes, else 0."""
    found = 0
    for mask in _MASKS:
        bit = (around & mask) * _MIX >> 64 - _BITS & (1 << _BITS) - 1
        found |= get(seams, bit >> 3) >> (bit & 7)
    return found & 1


@kernel
def may_have_seams(data: Array, start: int, stop: int) -> bool:
    """False for a text with so few wide characters that looking for seams would cost more than it saves."""
    wide = 0
    for at in range(start, stop - 7, 8):
        wide += load64(data, at) & _HIGH_BITS != 0
    return wide * _BYTES_FOR_A_WORD > stop - start


@kernel
def cut_at_seams(data: Array, pretokens: Array, count: int, seams: Array, starts: Array) -> int:
    """Copy the starts of `count` pretokens and their end, with more between them. Returns the new count."""
    made, last = 0, len(data) - 8
    for number in range(count):
        start, stop = get(pretokens, number), get(pretokens, number + 1)
        put(starts, made, start)
        made += 1
        if start <= last and (stop - start > SHORT) | (load64(data, start) & _HIGH_BITS != 0):
            for at in range(max(start + 1, 2), min(stop, last)):
                if get(data, at) >= _WIDE:
                    put(starts, made, at)
                    made += 1 - _crossable(seams, load64(data, at - 2))
    put(starts, made, get(pretokens, count))
    return made
