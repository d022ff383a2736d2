"""Kernels that cut UTF-8 into pretokens, and give each pretoken a key of two words.

A pretoken of up to SHORT bytes is its own key: the bytes, then the length in the top byte. A longer pretoken's key is a
hash and its negated length, so a table that finds such a key must still compare the bytes.
"""

import numpy as np

from tokenmill.kernels import get, inlined, kernel, load64, put
from tokenmill.ragged import Array
from tokenmill.tokenizers.bpe.kernels.seams import crossable
from tokenmill.tokenizers.bpe.splits import BLANK, CLASS_BITS, EDGE, OTHER

SHORT = 15

_MIX_A, _MIX_B = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D
_APOSTROPHE = ord("'")
_CLASS = (1 << CLASS_BITS) - 1
_WINDOW = (1 << 3 * CLASS_BITS) - 1
_S, _T, _M, _D, _R, _V, _L, _E = b"stmdrvle"
_MASKS = np.frombuffer(b"".join((b"\xff" * size).ljust(16, b"\0") for size in range(SHORT + 1)), np.int64)


@inlined
def _contraction(data: Array, at: int, stop: int) -> int:
    """The length of 's, 't, 'm, 'd, 're, 've or 'll at an apostrophe, or 0."""
    first = get(data, at + 1) if at + 1 < stop else 0
    second = get(data, at + 2) if at + 2 < stop else 0
    if (first == _S) | (first == _T) | (first == _M) | (first == _D):
        return 2
    return 3 if (((first == _R) | (first == _V)) & (second == _E)) | ((first == _L) & (second == _L)) else 0


@inlined
def _character(data: Array, at: int, stop: int) -> tuple[int, int]:
    """The code point and length of a character that is not ASCII."""
    lead = get(data, at)
    if lead < 0xE0 and at + 2 <= stop:
        return (lead & 0x1F) << 6 | get(data, at + 1) & 0x3F, 2
    if lead < 0xF0 and at + 3 <= stop:
        return (lead & 0xF) << 12 | (get(data, at + 1) & 0x3F) << 6 | get(data, at + 2) & 0x3F, 3
    if at + 4 <= stop:
        high = (lead & 7) << 18 | (get(data, at + 1) & 0x3F) << 12
        return high | (get(data, at + 2) & 0x3F) << 6 | get(data, at + 3) & 0x3F, 4
    return 0, 1


@inlined
def cut(
    data: Array, at: int, stop: int, classes: Array, opens: Array, contractions: bool, seams: Array, starts: Array,
    count: int,
) -> int:  # fmt: skip
    """Append the starts of the pretokens of one text to `starts[:count]`, then `stop`. Returns the new count.

    Every character's position is written, and kept only if a pretoken opens there: a branch would be mispredicted once
    a word. Unless `seams` is empty, pretokens are also cut before a wide character where no merge can cross.
    """
    apostrophe = _APOSTROPHE if contractions else -1
    window, previous, apart = EDGE, at, 0
    while at < stop:
        code, size, next_apart = get(data, at), 1, 0
        if code >= 0x80:
            code, size = _character(data, at, stop)
            if len(seams) and size >= 3 and 2 <= at <= len(data) - 6:
                next_apart = 1 - crossable(seams, load64(data, at - 2))
        window = (window << CLASS_BITS | get(classes, code)) & _WINDOW
        put(starts, count, previous)
        count += get(opens, window) | apart
        previous, apart = at, next_apart
        if code == apostrophe:
            before = window >> CLASS_BITS & _CLASS
            length = _contraction(data, at, stop)
            if length and before != OTHER and before != BLANK:
                put(starts, count, at)
                count, window, size = count + 1, EDGE, length
        at += size
    put(starts, count, previous)
    count += get(opens, (window << CLASS_BITS | EDGE) & _WINDOW) | apart
    put(starts, count, stop)
    return count


@kernel
def _rare_key(data: Array, start: int, size: int) -> tuple[int, int]:
    if size > SHORT:
        mixed = load64(data, start + size - 8)
        for at in range(start, start + size - 8, 8):
            mixed *= _MIX_A
            mixed = (mixed ^ mixed >> 29) + load64(data, at)
        return mixed, -size
    low, high = 0, size << 56
    for position in range(min(size, 8)):
        low |= get(data, start + position) << 8 * position
    for position in range(size - 8):
        high |= get(data, start + 8 + position) << 8 * position
    return low, high


@inlined
def key_of(data: Array, start: int, size: int) -> tuple[int, int]:
    if size > SHORT or start + 16 > len(data):
        return _rare_key(data, start, size)
    low = load64(data, start) & get(_MASKS, 2 * size)
    return low, load64(data, start + 8) & get(_MASKS, 2 * size + 1) | size << 56


@inlined
def hash_of(low: int, high: int) -> int:
    """32 good bits."""
    mixed = low * _MIX_A + high
    return ((mixed ^ mixed >> 32) * _MIX_B) >> 32 & 0xFFFFFFFF


@inlined
def same_bytes(one: Array, start: int, other: Array, other_start: int, size: int) -> bool:
    """Compare at least eight bytes."""
    differs = load64(one, start + size - 8) ^ load64(other, other_start + size - 8)
    for at in range(0, size - 8, 8):
        differs |= load64(one, start + at) ^ load64(other, other_start + at)
    return bool(differs == 0)
