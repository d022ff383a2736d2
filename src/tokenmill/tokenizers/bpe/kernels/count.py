"""Counting distinct pretokens.

The table has open addressing and four words a slot: the two of the key, the count, and the pretoken's number. Pretokens
are numbered as they first appear, and pretoken i is `text[ends[i]:ends[i + 1]]`.
"""

import numpy as np

from tokenmill.core.kernels import get, kernel, prefetch, put, read_only
from tokenmill.core.ragged import Array, Texts
from tokenmill.tokenizers.automaton import Automaton
from tokenmill.tokenizers.base import slices
from tokenmill.tokenizers.bpe.splits import Stages, automaton
from tokenmill.tokenizers.kernels.pretokens import SPARE_STARTS, cut, hash_of, key_of, same_bytes

_LOW, _HIGH, _COUNT, _NUMBER, _SLOT = range(5)
_BATCH = 64  # pretokens whose slots are fetched together
_SLICE = 1 << 21


class PretokenCounter:
    def __init__(self) -> None:
        self._table = np.zeros(_SLOT << 12, np.int64)
        self._ends = np.zeros((1 << 11) + 1, np.int64)
        self._text = np.empty(0, np.uint8)
        self._distinct = 0

    def add_texts(self, texts: Texts, stages: Stages) -> None:
        starts = np.empty(0, np.int64)
        for some in slices(texts, _SLICE):
            if len(starts) < len(some.values) + SPARE_STARTS:
                starts = np.empty(len(some.values) + _SLICE, np.int64)
            data = read_only(some.values, np.uint8)
            count = _cut_all(data, read_only(some.offsets, np.int64), automaton(stages), starts)
            self.add_pretokens(Texts(data, starts[: count + 1]), np.empty(0, np.int64))

    def add_pretokens(self, pretokens: Texts, weights: Array) -> None:
        """Count each pretoken as often as its weight says; without weights, once."""
        used = self._ends[self._distinct]
        if len(self._text) < (needed := used + len(pretokens.values)):
            self._text = _grown(self._text[:used], 2 * needed)
        given = (
            read_only(pretokens.values, np.uint8),
            read_only(pretokens.offsets, np.int64),
            read_only(weights, np.int64),
        )
        done, keys = 0, np.empty(3 * _BATCH, np.int64)
        while True:
            done, self._distinct = _add(*given, done, self._table, self._text, self._ends, self._distinct, keys)
            if done == len(pretokens):
                return
            larger = np.zeros(len(self._table) * (4 if self._distinct < 1 << 18 else 2), np.int64)
            _rehash(self._table, larger)
            self._table, self._ends = larger, _grown(self._ends, len(larger) // _SLOT * 5 // 8)

    def result(self) -> tuple[Texts, Array]:
        """The distinct pretokens in order of first appearance, and their counts."""
        counts = np.empty(self._distinct, np.int64)
        _read_counts(self._table, counts)
        ends = self._ends[: self._distinct + 1]
        return Texts(self._text[: ends[-1]], ends), counts


def _grown(array: Array, size: int) -> Array:
    larger = np.empty(size, array.dtype)
    larger[: len(array)] = array
    return larger


@kernel
def _cut_all(data: Array, offsets: Array, tables: Automaton, starts: Array) -> int:
    count = 0
    for row in range(len(offsets) - 1):
        count = cut(data, get(offsets, row), get(offsets, row + 1), tables, starts, count)
    return count


@kernel
def _add(
    data: Array,
    starts: Array,
    weights: Array,
    done: int,
    table: Array,
    text: Array,
    ends: Array,
    distinct: int,
    keys: Array,
) -> tuple[int, int]:
    """Count the pretokens from number `done` on, until they end or the table is full. Returns `done` and `distinct`."""
    mask = len(table) - 1
    while done < len(starts) - 1 and distinct + _BATCH < len(ends):
        batch = min(_BATCH, len(starts) - 1 - done)
        for item in range(batch):
            start = get(starts, done + item)
            low, high = key_of(data, start, get(starts, done + item + 1) - start)
            slot = hash_of(low, high) * _SLOT & mask
            prefetch(table, slot)
            put(keys, 3 * item, low)
            put(keys, 3 * item + 1, high)
            put(keys, 3 * item + 2, slot)
        for item in range(batch):
            low, high, slot = get(keys, 3 * item), get(keys, 3 * item + 1), get(keys, 3 * item + 2)
            start = get(starts, done + item)
            while not (
                (get(table, slot + _LOW) == low) & (get(table, slot + _HIGH) == high)
                and (high > 0 or same_bytes(data, start, text, get(ends, get(table, slot + _NUMBER)), -high))
            ):
                if get(table, slot + _HIGH) == 0:
                    size, end = get(starts, done + item + 1) - start, get(ends, distinct)
                    for position in range(size):
                        put(text, end + position, get(data, start + position))
                    put(table, slot + _LOW, low)
                    put(table, slot + _HIGH, high)
                    put(table, slot + _NUMBER, distinct)
                    distinct += 1
                    put(ends, distinct, end + size)
                    break
                slot = slot + _SLOT & mask
            put(table, slot + _COUNT, get(table, slot + _COUNT) + (get(weights, done + item) if len(weights) else 1))
        done += batch
    return done, distinct


@kernel
def _rehash(table: Array, larger: Array) -> None:
    mask = len(larger) - 1
    for old in range(0, len(table), _SLOT):
        if get(table, old + _HIGH):
            slot = hash_of(get(table, old + _LOW), get(table, old + _HIGH)) * _SLOT & mask
            while get(larger, slot + _HIGH):
                slot = slot + _SLOT & mask
            for word in range(_SLOT):
                put(larger, slot + word, get(table, old + word))


@kernel
def _read_counts(table: Array, counts: Array) -> None:
    for slot in range(0, len(table), _SLOT):
        if get(table, slot + _HIGH):
            put(counts, get(table, slot + _NUMBER), get(table, slot + _COUNT))
