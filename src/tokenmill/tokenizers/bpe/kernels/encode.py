"""BPE encoding with a cache of pretokens, of fixed size.

A cache line holds two entries, the one used last in front. An entry is four words: the pretoken's key, then 15 bytes of
ids and their size in a byte. Where the pretoken or its ids are too long for that, the last two words are an offset into
the *spill* and the negated size of the ids; the spill holds the ids, then the pretoken. A full spill empties the cache.
"""

from typing import Any

import numpy as np

from tokenmill.kernels import get, inlined, kernel, load64, prefetch, put, store64
from tokenmill.ragged import Array, Ragged, Texts
from tokenmill.tokenizers.bpe.kernels.count import read_only
from tokenmill.tokenizers.bpe.kernels.merge import merge_pretoken, merge_tables, work_arrays
from tokenmill.tokenizers.bpe.kernels.pretokens import SHORT, cut, hash_of, key_of, same_bytes
from tokenmill.tokenizers.bpe.kernels.seams import seam_table
from tokenmill.tokenizers.bpe.splits import SplitName, rule

_LOW, _HIGH, _IDS, _SIZE, _ENTRY = range(5)
_LINE = 2 * _ENTRY
_LINES = 1 << 19  # 32 MiB
_SPILL = 1 << 24
_LONGEST_CACHED = 256
_BATCH = 64  # pretokens whose lines are fetched together
_SLACK = 16  # whole words are copied, so this many bytes after any ids may be overwritten
_USUAL_TEXT = 1 << 16


class Encoder:
    """An encoder that threads may share. Each running call borrows a cache, and a new one is made if none is idle."""

    def __init__(self, merges: Array, spellings: list[bytes], split: SplitName) -> None:
        self._tables = (*rule(split), seam_table(merges, spellings), *merge_tables(merges))
        self._idle: list[tuple[Array, ...]] = []

    def encode_texts(self, texts: Texts, dtype: np.dtype[Any]) -> Ragged:
        given = read_only(texts.values, np.uint8), read_only(texts.offsets, np.int64)
        return Ragged(*self._run(*given, int(texts.lengths.max(initial=0)), dtype))

    def encode(self, data: bytes, dtype: np.dtype[Any]) -> Array:
        offsets = np.frombuffer(bytes(8) + len(data).to_bytes(8, "little"), np.int64)
        return self._run(np.frombuffer(data, np.uint8), offsets, len(data), dtype)[0]

    def _run(self, data: Array, offsets: Array, longest: int, dtype: np.dtype[Any]) -> tuple[Array, Array]:
        try:
            own = self._idle.pop()
        except IndexError:
            own = (*_empty_cache(), *_scratch(_USUAL_TEXT))
        arrays = own if longest <= _USUAL_TEXT else (*own[:2], *_scratch(longest))
        out = np.empty(dtype.itemsize * len(data) + _SLACK, np.uint8)  # the pages that stay unused cost nothing
        ends = np.empty(len(offsets), np.int64)
        size = _encode(data, offsets, out, ends, dtype.itemsize, *self._tables, *arrays)
        self._idle.append(own)
        return out[:size].view(dtype), ends


def _empty_cache() -> tuple[Array, Array]:
    """The lines, aligned to the processor's, and the spill, whose first word counts the bytes used after it."""
    words = np.zeros(_LINE * (_LINES + 1), np.int64)
    skip = -words.ctypes.data // 8 % _LINE
    return words[skip : skip + _LINE * _LINES], np.zeros(_SPILL, np.uint8)


def _scratch(longest: int) -> tuple[Array, ...]:
    return np.empty(longest + 2, np.int64), np.empty(3 * _BATCH, np.int64), *work_arrays(longest)


@inlined
def _copy(source: Array, start: int, target: Array, position: int, size: int) -> None:
    at = 0
    while at < size:
        store64(target, position + at, load64(source, start + at))
        at += 8


@inlined
def _holds(cache: Array, entry: int, spill: Array, low: int, high: int, data: Array, start: int) -> bool:
    if get(cache, entry + _LOW) != low or get(cache, entry + _HIGH) != high:
        return False
    return high > 0 or same_bytes(data, start, spill, get(cache, entry + _IDS) - get(cache, entry + _SIZE), -high)


@inlined
def _swap(cache: Array, line: int) -> None:
    for word in range(line, line + _ENTRY):
        front = get(cache, word)
        put(cache, word, get(cache, word + _ENTRY))
        put(cache, word + _ENTRY, front)


@inlined
def _remember(
    cache: Array, entry: int, spill: Array, data: Array, start: int, size: int, out: Array, first: int, end: int
) -> None:
    """Store the ids `out[first:end]`, but not yet the key."""
    length = end - first
    if size <= SHORT and length <= SHORT:
        put(cache, entry + _IDS, load64(out, first))
        put(cache, entry + _SIZE, load64(out, first + 8) & (1 << 56) - 1 | length << 56)
        return
    at = 8 + load64(spill, 0)
    if at + length + size + _SLACK > len(spill):
        for word in range(len(cache)):
            put(cache, word, 0)
        at = 8
    _copy(out, first, spill, at, length)
    if size > SHORT:
        _copy(data, start, spill, at + length, size - 8)
        store64(spill, at + length + size - 8, load64(data, start + size - 8))
    store64(spill, 0, at + length + size - 8)
    put(cache, entry + _IDS, at)
    put(cache, entry + _SIZE, -length)


@kernel
def _encode(
    data: Array, offsets: Array, out: Array, ends: Array, width: int,
    classes: Array, opens: Array, contractions: bool, seams: Array, byte_pairs: Array, table: Array,
    cache: Array, spill: Array, starts: Array, batch: Array, links: Array, keys: Array, tree: Array,
) -> int:  # fmt: skip
    """Write every text's ids to `out`, and the offsets of its row to `ends`. Returns the number of bytes written."""
    mask, end = len(cache) - 1, 0
    put(ends, 0, 0)
    for row in range(len(offsets) - 1):
        count = cut(data, get(offsets, row), get(offsets, row + 1), classes, opens, contractions, seams, starts, 0)
        for done in range(0, count, _BATCH):
            items = min(_BATCH, count - done)
            for item in range(items):
                start = get(starts, done + item)
                low, high = key_of(data, start, get(starts, done + item + 1) - start)
                line = hash_of(low, high) * _LINE & mask
                prefetch(cache, line)
                put(batch, 3 * item, low)
                put(batch, 3 * item + 1, high)
                put(batch, 3 * item + 2, line)
            for item in range(items):
                low, high, line = get(batch, 3 * item), get(batch, 3 * item + 1), get(batch, 3 * item + 2)
                start = get(starts, done + item)
                if not _holds(cache, line, spill, low, high, data, start):
                    _swap(cache, line)
                    if not _holds(cache, line, spill, low, high, data, start):
                        size, first = get(starts, done + item + 1) - start, end
                        end = merge_pretoken(data, start, size, byte_pairs, table, links, keys, tree, out, end, width)
                        if size <= _LONGEST_CACHED:
                            _remember(cache, line, spill, data, start, size, out, first, end)
                            put(cache, line + _LOW, low)
                            put(cache, line + _HIGH, high)
                        continue
                ids, last = get(cache, line + _IDS), get(cache, line + _SIZE)
                if last > 0:
                    store64(out, end, ids)
                    store64(out, end + 8, last)
                    end += last >> 56
                else:
                    _copy(spill, ids, out, end, -last)
                    end -= last
        put(ends, row + 1, end // width)
    return end
