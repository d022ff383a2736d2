"""A cache of pretokens' ids, of fixed size.

A cache line holds two entries, the one used last in front, and overflows into the line beside it.

An entry is four words: the pretoken's key, then 15 bytes of ids and their size in a byte. Where the pretoken or its ids
are too long for that, the last two words are an offset into the *spill* and the negated size of the ids; the spill
holds the ids, then the pretoken. A full spill empties the cache.

Pretokens are looked up in batches, so that their lines come from memory together.
"""

from typing import TypeAlias

import numpy as np

from tokenmill.core.kernels import get, inlined, kernel, load64, prefetch, put, store64, unlikely
from tokenmill.core.ragged import Array
from tokenmill.tokenizers.kernels.pretokens import SHORT, hash_of, key_of, same_bytes

Cache: TypeAlias = tuple[Array, Array, Array]
"""The lines; the spill, whose first word counts the bytes used after it; and a batch's keys and lines."""

BATCH = 256
SLACK = 16
"""Whole words are copied, so this many bytes after any ids may be overwritten."""

_LOW, _HIGH, _IDS, _SIZE, _ENTRY = range(5)
_LINE = 2 * _ENTRY
_SET = 2 * _LINE
_LINES = 1 << 20  # 64 MiB
_SPILL = 1 << 24
_LONGEST = 256


def empty_cache() -> Cache:
    words = np.zeros(_LINE * _LINES + _SET, np.int64)
    skip = -words.ctypes.data // 8 % _SET  # so that our lines are the processor's
    return words[skip : skip + _LINE * _LINES], np.zeros(_SPILL, np.uint8), np.empty(3 * BATCH, np.int64)


@inlined
def fetch(cache: Cache, data: Array, starts: Array, first: int, items: int) -> None:
    """Begin a batch, whose item 0 is the pretoken at `starts[first]`."""
    lines, _, batch = cache
    for item in range(items):
        start = get(starts, first + item)
        low, high = key_of(data, start, get(starts, first + item + 1) - start)
        line = hash_of(low, high) * _LINE & len(lines) - 1
        prefetch(lines, line)
        put(batch, 3 * item, low)
        put(batch, 3 * item + 1, high)
        put(batch, 3 * item + 2, line)


@inlined
def _in_front(cache: Cache, item: int, data: Array, start: int) -> bool:
    lines, spill, batch = cache
    low, high, line = get(batch, 3 * item), get(batch, 3 * item + 1), get(batch, 3 * item + 2)
    if get(lines, line + _LOW) != low or get(lines, line + _HIGH) != high:
        return False
    return high > 0 or same_bytes(data, start, spill, get(lines, line + _IDS) - get(lines, line + _SIZE), -high)


@inlined
def holds(cache: Cache, item: int, data: Array, start: int) -> bool:
    """Brings the item's entry to the front of its line, or else the entry that it is to replace."""
    lines, line = cache[0], get(cache[2], 3 * item + 2)
    way = _ENTRY
    while not _in_front(cache, item, data, start):
        if way == _SET or get(lines, line + _HIGH) == 0:
            return False
        for word in range(line, line + _ENTRY):
            front = get(lines, word)
            put(lines, word, get(lines, word ^ way))
            put(lines, word ^ way, front)
        way += _ENTRY
    return True


@inlined
def _copy(source: Array, start: int, target: Array, position: int, size: int) -> None:
    at = 0
    while at < size:
        store64(target, position + at, load64(source, start + at))
        at += 8


@inlined
def recall(cache: Cache, item: int, out: Array, end: int) -> int:
    """Write the ids of an item that the cache `holds` at `out[end:]`. Returns their end."""
    lines, spill, batch = cache
    line = get(batch, 3 * item + 2)
    ids, last = get(lines, line + _IDS), get(lines, line + _SIZE)
    if last > 0:
        store64(out, end, ids)
        store64(out, end + 8, last)
        return end + (last >> 56)
    _copy(spill, ids, out, end, -last)
    return end - last


@kernel
def recall_run(cache: Cache, item: int, items: int, out: Array, end: int) -> tuple[int, int]:
    """Recall items for as long as each is at the front of its line, ids and all. Returns the next item, and the end.

    Nearly every item is. As a function of its own, this loop keeps all that it needs in registers.
    """
    lines, _, batch = cache
    while item < items:
        line = get(batch, 3 * item + 2)
        last = get(lines, line + _SIZE)
        differs = get(lines, line + _LOW) ^ get(batch, 3 * item) | get(lines, line + _HIGH) ^ get(batch, 3 * item + 1)
        if unlikely(differs | last >> 63):
            break
        store64(out, end, get(lines, line + _IDS))
        store64(out, end + 8, last)
        item, end = item + 1, end + (last >> 56)
    return item, end


@inlined
def remember(cache: Cache, item: int, data: Array, start: int, size: int, out: Array, first: int, end: int) -> None:
    """Store an item's ids, `out[first:end]`."""
    if size > _LONGEST:
        return
    lines, spill, batch = cache
    line, length = get(batch, 3 * item + 2), end - first
    if size <= SHORT and length <= SHORT:
        put(lines, line + _IDS, load64(out, first))
        put(lines, line + _SIZE, load64(out, first + 8) & (1 << 56) - 1 | length << 56)
    else:
        at = 8 + load64(spill, 0)
        if at + length + size + SLACK > len(spill):
            for word in range(len(lines)):
                put(lines, word, 0)
            at = 8
        _copy(out, first, spill, at, length)
        if size > SHORT:
            _copy(data, start, spill, at + length, size - 8)
            store64(spill, at + length + size - 8, load64(data, start + size - 8))
        store64(spill, 0, at + length + size - 8)
        put(lines, line + _IDS, at)
        put(lines, line + _SIZE, -length)
    put(lines, line + _LOW, get(batch, 3 * item))
    put(lines, line + _HIGH, get(batch, 3 * item + 1))
