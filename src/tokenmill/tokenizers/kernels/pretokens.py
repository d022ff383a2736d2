"""Kernels that cut UTF-8 into pretokens, and give each pretoken a key of two words.

A pretoken of up to SHORT bytes is its own key: the bytes, then the length in the top byte. A longer pretoken's key is a
hash and its negated length, so a table that finds such a key must still compare the bytes.
"""

import numpy as np

from tokenmill.core.kernels import get, inlined, kernel, load64, put, unlikely
from tokenmill.core.ragged import Array
from tokenmill.tokenizers.automaton import BACK, EDGE, ENDED, FIRST_SLOT, MOVE, NEXT, SECOND_SLOT, START, Automaton

SHORT = 15
SPARE_STARTS = 4
"""A list of starts needs this many items more than its text has bytes."""

_MIX_A, _MIX_B = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D
_MASKS = np.frombuffer(b"".join((b"\xff" * size).ljust(16, b"\0") for size in range(SHORT + 1)), np.int64)


@inlined
def character(data: Array, at: int, stop: int) -> tuple[int, int]:
    """Its code point and length."""
    lead = get(data, at)
    if lead < 0x80:
        return lead, 1
    if lead < 0xE0 and at + 2 <= stop:
        return (lead & 0x1F) << 6 | get(data, at + 1) & 0x3F, 2
    if lead < 0xF0 and at + 3 <= stop:
        return (lead & 0xF) << 12 | (get(data, at + 1) & 0x3F) << 6 | get(data, at + 2) & 0x3F, 3
    if at + 4 <= stop:
        high = (lead & 7) << 18 | (get(data, at + 1) & 0x3F) << 12
        return high | (get(data, at + 2) & 0x3F) << 6 | get(data, at + 3) & 0x3F, 4
    return 0, 1


@inlined
def _class_at(data: Array, at: int, stop: int, classes: Array) -> tuple[int, int]:
    """A character's class and end."""
    if at >= stop:
        return EDGE, at + 1
    code, size = character(data, at, stop)
    return get(classes, code), at + size


@kernel
def cut(data: Array, at: int, stop: int, automaton: Automaton, starts: Array, count: int) -> int:
    """Append the starts of the pretokens of one text to `starts[:count]`, then `stop`. Returns the new count.

    Every character's position is written, and kept only if a pretoken ends there: a branch would be mispredicted once
    a word. Inlined into a larger function, this loop runs at half the speed.
    """
    classes, width, moves = automaton
    put(starts, count, at)
    state = START
    while at <= stop:
        if unlikely(at + 2 > stop) or unlikely((get(data, at) | get(data, at + 1)) & 0x80):
            first, middle = _class_at(data, at, stop, classes)
            second, after = _class_at(data, middle, stop, classes)
        else:
            first, second, middle, after = get(classes, get(data, at)), get(classes, get(data, at + 1)), at + 1, at + 2
        move = state + MOVE * (first * width + second)
        put(starts, count + get(moves, move + FIRST_SLOT), at)
        put(starts, count + get(moves, move + SECOND_SLOT), middle)
        state, count, at = get(moves, move + NEXT), count + get(moves, move + ENDED), after
        if unlikely(state == BACK):
            state, at = START, get(starts, count)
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
