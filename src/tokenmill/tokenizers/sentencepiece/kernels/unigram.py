"""Unigram encoding with a cache of words, and with the very ids of the sentencepiece library.

The library finds the best path through a whole text with float32 sums, and sets the sum back to 0 past RESET. Here
a *word* ends between any two characters that no piece has side by side, so every path goes through the start of every
word. Such words repeat far more often than those between spaces, and a script without spaces has them too.

Between two close paths through a word, rounding decides, and that depends on the sum so far. So the kernel keeps the
same sum, and caches each word's ids with a *limit*: how large the sum may be for them to stand. Past that, the word's
best path is found again from the sum, as the library finds it.

A sum x is rounded by at most x / 2**24. So over a word of n characters, the gap between two paths is wrong by at most
n * x / 2**23, and a path that wins each of its choices by a larger margin is the library's too.
"""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from tokenmill.core.kernels import get, inlined, kernel, load64, put, store64
from tokenmill.core.ragged import Array, id_dtype
from tokenmill.tokenizers.kernels.cache import BATCH, Cache, fetch, holds, recall, remember
from tokenmill.tokenizers.kernels.encoder import Encoder
from tokenmill.tokenizers.kernels.pairs import NONE, value_of
from tokenmill.tokenizers.kernels.pretokens import SPARE_STARTS, character
from tokenmill.tokenizers.kernels.trie import NO_ID, ROOT, trie

Model: TypeAlias = tuple[Array, Array, Array]
"""The trie of pieces, as edges and ids, and each id's score."""
Lattice: TypeAlias = tuple[Array, ...]
"""For each place in a word: the best sum, the next best, and the start and id of the best path's last piece."""

_RESET = 100_000
_PRECISION = 2.0**23
_LIMIT_UNIT = 2  # a limit is cached after the ids, as one more of them, and must fit 16 bits
_UNREACHED = -1
_SLOTS = 1 << 22
_STRIDE = 128  # so that no two pairs of ASCII share a slot


class UnigramEncoder(Encoder):
    """A character that is no piece has the `unknown_score`. Each of its bytes b gets the id `len(scores) + b`."""

    def __init__(self, pieces: Mapping[str, int], scores: Array, unknown_score: float) -> None:
        super().__init__(np.promote_types(id_dtype(len(scores) + 256), np.uint16))
        of_bytes = [0 if 0x80 <= byte < 0xC0 else unknown_score for byte in range(256)]  # once for a character
        every = np.concatenate([scores, of_bytes], dtype=np.float32)
        self._model = *trie((map(ord, piece), number) for piece, number in pieces.items()), every
        self._settings = self._dtype.itemsize, _neighbours(pieces), float(np.abs(every).max()) + 1

    def _scratch(self, longest: int) -> tuple[Array, ...]:
        sums, links = np.empty((2, longest + 1), np.float32), np.empty((2, longest + 1), np.int32)
        return np.empty(longest + SPARE_STARTS, np.int64), *sums, *links

    def _encode(self, data: Array, offsets: Array, out: Array, ends: Array, cache: Cache, scratch: Any) -> int:
        return _encode(data, offsets, out, ends, *self._settings, self._model, cache, scratch[0], scratch[1:])


def _neighbours(pieces: Iterable[str]) -> Array:
    """A bit for each two characters that some piece has side by side. Pairs that share a slot only forgo a cut."""
    table = np.zeros(_SLOTS, bool)
    table[[(ord(left) * _STRIDE + ord(right)) % _SLOTS for piece in pieces for left, right in pairwise(piece)]] = True
    return np.packbits(table, bitorder="little")


@inlined
def _cut(data: Array, at: int, stop: int, neighbours: Array, starts: Array) -> int:
    """Write the starts of a text's words, then `stop`. Returns their number. No branch depends on where a word ends."""
    if at == stop:
        return 0
    put(starts, 0, at)
    before, size = character(data, at, stop)
    count, at = 1, at + size
    while at < stop:
        code, size = character(data, at, stop)
        slot = before * _STRIDE + code & _SLOTS - 1
        put(starts, count, at)
        count += 1 - (get(neighbours, slot >> 3) >> (slot & 7) & 1)
        before, at = code, at + size
    put(starts, count, stop)
    return count


@inlined
def _offer(lattice: Lattice, start: int, stop: int, token: int, total: Any) -> None:
    """Of two paths with equal sums, the earlier stays."""
    best, second, starts, ids = lattice
    place = np.uint64(stop)
    if get(starts, stop) == _UNREACHED or total > best[place]:
        second[place] = -np.inf if get(starts, stop) == _UNREACHED else best[place]
        best[place] = total
        put(starts, stop, start)
        put(ids, stop, token)
    else:
        second[place] = max(second[place], total)


@inlined
def _offer_pieces(data: Array, first: int, start: int, size: int, total: Any, model: Model, lattice: Lattice) -> int:
    """Offer every piece that starts at this place in a word. Returns the end of the longest."""
    edges, piece_ids, scores = model
    node, stop, reached = ROOT, start, start
    while stop < size and node != NONE:
        code, length = character(data, first + stop, first + size)
        node = value_of(edges, node, code)
        token = NO_ID if node == NONE else get(piece_ids, node)
        if token != NO_ID or stop == start:  # the last score is that of an unknown character
            reached = stop + length
            _offer(lattice, start, reached, token, total + scores[token])
        stop += length
    return reached


@inlined
def _fill(data: Array, first: int, size: int, total: Any, model: Model, lattice: Lattice) -> int:
    """Find the best path to each place in a word. Returns the number of its characters."""
    best, _, starts, _ = lattice
    for place in range(size + 1):
        put(starts, place, _UNREACHED)
    best[0], start, reached, characters = total, 0, 0, 0
    while start < size:
        so_far = best[np.uint64(start)]
        if abs(so_far) > _RESET:
            for place in range(start, reached + 1):
                best[place] -= so_far
            so_far = np.float32(0)
        reached = max(reached, _offer_pieces(data, first, start, size, so_far, model, lattice))
        start += character(data, first + start, first + size)[1]
        characters += 1
    return characters


@inlined
def _write_path(
    data: Array, first: int, size: int, model: Model, lattice: Lattice, out: Array, end: int, width: int
) -> tuple[int, float]:
    """Write the best path's ids. Returns their end, and the least margin by which it won a choice."""
    best, second, starts, ids = lattice
    stop, following, margin = size, _UNREACHED, np.inf
    while stop > 0:  # the links are turned round, to lead from each piece's end to the next one's
        margin = min(margin, np.float64(best[stop]) - second[stop])
        start = get(starts, stop)
        put(starts, stop, following)
        stop, following = start, stop
    start, stop = 0, following
    while stop != _UNREACHED:
        token = get(ids, stop)
        for at in range(start, stop if token == NO_ID else start + 1):
            store64(out, end, len(model[2]) - 256 + get(data, first + at) if token == NO_ID else token)
            end += width
        start, stop = stop, get(starts, stop)
    return end, margin


@inlined
def _id_at(out: Array, at: int, width: int) -> int:
    return load64(out, at) & (1 << 8 * width) - 1


@inlined
def _summed(total: Any, scores: Array, out: Array, start: int, stop: int, width: int) -> Any:
    while start < stop:
        total, start = total + scores[np.uint64(_id_at(out, start, width))], start + width
    return total


@kernel
def _encode(
    data: Array, offsets: Array, out: Array, ends: Array,
    width: int, neighbours: Array, worst: float, model: Model, cache: Cache, starts: Array, lattice: Lattice,
) -> int:  # fmt: skip
    """`total` is the sum of the scores of the ids before `counted`. Each later id moves it by less than `worst`."""
    end, worst_per_byte = 0, worst / width
    put(ends, 0, 0)
    for row in range(len(offsets) - 1):
        count = _cut(data, get(offsets, row), get(offsets, row + 1), neighbours, starts)
        total, counted = np.float32(0), end
        for done in range(0, count, BATCH):
            items = min(BATCH, count - done)
            fetch(cache, data, starts, done, items)
            total, counted = _summed(total, model[2], out, counted, end, width), end
            for item in range(items):
                start, first = get(starts, done + item), end
                if holds(cache, item, data, start):
                    end = recall(cache, item, out, end) - width
                    if abs(total) + (first - counted) * worst_per_byte < _id_at(out, end, width) * _LIMIT_UNIT:
                        continue
                total, size = _summed(total, model[2], out, counted, first, width), get(starts, done + item + 1) - start
                characters = _fill(data, start, size, total, model, lattice)
                end, margin = _write_path(data, start, size, model, lattice, out, first, width)
                # The margin itself was measured with rounding, at this sum.
                depth, now = characters * worst, abs(total)
                limit = min(margin * _PRECISION / characters - now - 2 * depth, _RESET - depth)
                store64(out, end, int(max(limit, 0) / _LIMIT_UNIT) if now + depth < _RESET else 0)
                remember(cache, item, data, start, size, out, first, end + width)
                total, counted = lattice[0][size], end
        put(ends, row + 1, end // width)
    return end
