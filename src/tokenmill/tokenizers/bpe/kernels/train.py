"""Learning BPE merges from distinct pretokens and their counts, in time that follows the number of replacements.

The pretokens lie end to end, one *site* a byte, each beside its pretoken's count. A token's first site names the *pair*
that it forms with the next token, or END. Its other sites are negative, and the last holds the way back to the first.

Every occurrence of a pair arises in one round, the one that makes the younger of its two tokens. So a pair's positions
are one stretch of `positions`, written once and in rising order, and a new pair is found by its other token, with no
hash table. After that round its count only falls, so the heap may hold counts that are too high: they are corrected
when they reach the top.
"""

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.kernels import get, inlined, kernel, prefetch, put, read_only
from tokenmill.core.ragged import Array, Texts

_END = 0
_COUNT, _TOKENS, _FIRST, _STOP, _PAIR = range(5)  # a pair's words; its tokens are left << 32 | right
_BYTE_PAIRS = 1 << 16
_LOW = (1 << 32) - 1
_MOST = (1 << 31) - 1
_AHEAD = 12
_PAIRS_USED, _POSITIONS_USED, _HEAP_USED, _MADE = range(4)


def learn_merges(pretokens: Texts, counts: Array, wanted: int) -> Array:
    """Up to `wanted` merges as [merges, 2]: the commonest pair first, and the smallest ids on a tie."""
    if counts.max(initial=0) > _MOST:  # a site's count has 32 bits, so such a pretoken is listed several times
        copies = -(-counts // _MOST)
        pretokens, rest = pretokens.take(np.repeat(np.arange(len(counts)), copies)), counts - (copies - 1) * _MOST
        counts = np.full(len(pretokens), _MOST)
        counts[np.cumsum(copies) - 1] = rest
    size = len(pretokens.values)
    if size >= _MOST:
        raise InputError("The sample's distinct pretokens exceed 2 GiB. Lower tokenizer.sample_size.")
    wanted = min(wanted, size)
    sites = np.zeros(2 * (size + 1), np.int32)
    positions = np.empty(3 * size + _AHEAD, np.int32)  # each replacement adds at most two; unused pages cost nothing
    pairs = np.zeros(_PAIR * (2 * _BYTE_PAIRS + size // 4), np.int64)
    heap = np.empty(len(pairs) // 2, np.int64)
    state = np.zeros(4, np.int64)
    given = read_only(pretokens.values, np.uint8), read_only(pretokens.offsets, np.int64), read_only(counts, np.int64)
    fresh = np.empty(4 * _start(*given, sites, positions, pairs, heap, state) + 2, np.int32)
    lengths, partners = np.ones(256 + wanted, np.int64), np.zeros(2 * (256 + wanted), np.int64)
    merges = np.empty(wanted, np.int64)
    while not _learn(sites, positions, pairs, heap, state, fresh, lengths, partners, merges):
        pairs, heap = _doubled(pairs), _doubled(heap)
    made = merges[: state[_MADE]]
    return np.stack([made >> 32, made & _LOW], axis=1)


def _doubled(array: Array) -> Array:
    larger = np.zeros(2 * len(array), array.dtype)
    larger[: len(array)] = array
    return larger


@inlined
def _bump(array: Array, index: int, amount: int) -> None:
    put(array, index, get(array, index) + amount)


@inlined
def _beats(pairs: Array, count: int, pair: int, other_count: int, other: int) -> bool:
    if count != other_count:
        return count > other_count
    return bool(get(pairs, _PAIR * pair + _TOKENS) < get(pairs, _PAIR * other + _TOKENS))


@inlined
def _move(heap: Array, at: int, count: int, pair: int) -> None:
    put(heap, 2 * at, count)
    put(heap, 2 * at + 1, pair)


@kernel
def _sink(heap: Array, size: int, pairs: Array, count: int, pair: int) -> None:
    """Replace the top of the heap."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        best, other = 2 * child, 2 * child + 2
        if child + 1 < size and _beats(
            pairs, get(heap, other), get(heap, other + 1), get(heap, best), get(heap, best + 1)
        ):
            child, best = child + 1, other
        if _beats(pairs, count, pair, get(heap, best), get(heap, best + 1)):
            break
        _move(heap, at, get(heap, best), get(heap, best + 1))
        at = child
    _move(heap, at, count, pair)


@kernel
def _enlist(pairs: Array, first: int, heap: Array, state: Array) -> None:
    """Give each pair from `first` on its stretch of positions, whose size its STOP holds, and put it on the heap."""
    for pair in range(first, get(state, _PAIRS_USED)):
        size, used = get(pairs, _PAIR * pair + _STOP), get(state, _POSITIONS_USED)
        put(pairs, _PAIR * pair + _FIRST, used)
        put(pairs, _PAIR * pair + _STOP, used)
        put(state, _POSITIONS_USED, used + size)
        count = get(pairs, _PAIR * pair + _COUNT)
        if count:
            at = get(state, _HEAP_USED)
            put(state, _HEAP_USED, at + 1)
            while at:
                parent = (at - 1) >> 1
                if not _beats(pairs, count, pair, get(heap, 2 * parent), get(heap, 2 * parent + 1)):
                    break
                _move(heap, at, get(heap, 2 * parent), get(heap, 2 * parent + 1))
                at = parent
            _move(heap, at, count, pair)


@inlined
def _occurs(pairs: Array, pair: int, weight: int, times: int) -> None:
    _bump(pairs, _PAIR * pair + _COUNT, weight)
    _bump(pairs, _PAIR * pair + _STOP, times)


@inlined
def _list_position(pairs: Array, positions: Array, pair: int, position: int) -> None:
    put(positions, get(pairs, _PAIR * pair + _STOP), position)
    _bump(pairs, _PAIR * pair + _STOP, 1)


@kernel
def _start(
    data: Array, offsets: Array, counts: Array, sites: Array, positions: Array, pairs: Array, heap: Array, state: Array
) -> int:
    """Fill everything for the pairs of bytes. Returns the most positions of any pair, which no later pair exceeds."""
    for pretoken in range(len(counts)):
        weight, last = get(counts, pretoken), get(offsets, pretoken + 1) - 1
        for at in range(get(offsets, pretoken), last):
            pair = 1 + (get(data, at) << 8 | get(data, at + 1))
            put(sites, 2 * at + 2, pair)  # site 0 is an END before the first pretoken
            put(sites, 2 * at + 3, weight)
            _occurs(pairs, pair, weight, 1)
    most = 0
    for both in range(_BYTE_PAIRS):
        put(pairs, _PAIR * (1 + both) + _TOKENS, both >> 8 << 32 | both & 0xFF)
        most = max(most, get(pairs, _PAIR * (1 + both) + _STOP))
    put(state, _PAIRS_USED, 1 + _BYTE_PAIRS)
    _enlist(pairs, 1, heap, state)
    for position in range(1, len(data) + 1):
        if get(sites, 2 * position) != _END:
            _list_position(pairs, positions, get(sites, 2 * position), position)
    return most


@inlined
def _new_pair(pairs: Array, partners: Array, partner: int, tokens: int, first: int, state: Array) -> int:
    """This round's pair of `tokens`. `partners[partner]` remembers it; entries below `first` are of past rounds."""
    pair = get(partners, partner)
    if pair < first:
        pair = get(state, _PAIRS_USED)
        put(state, _PAIRS_USED, pair + 1)
        put(partners, partner, pair)
        put(pairs, _PAIR * pair + _TOKENS, tokens)
    return pair


@kernel
def _replace(
    pair: int, token: int, sites: Array, positions: Array, pairs: Array, state: Array, fresh: Array, lengths: Array,
    partners: Array,
) -> int:  # fmt: skip
    """Turn each occurrence of a pair into `token`. Lists the new (position, pair)s in `fresh`, and returns its size."""
    left = get(lengths, get(pairs, _PAIR * pair + _TOKENS) >> 32)
    length, first, used = get(lengths, token), get(state, _PAIRS_USED), 0
    stop = get(pairs, _PAIR * pair + _STOP)
    for index in range(get(pairs, _PAIR * pair + _FIRST), stop):
        prefetch(sites, 2 * get(positions, min(index + _AHEAD, stop - 1)))
        position = get(positions, index)
        if get(sites, 2 * position) != pair:
            continue
        weight = get(sites, 2 * position + 1)
        before = position - 1 + min(get(sites, 2 * position - 2), 0)
        old = get(sites, 2 * before)
        if old != _END:
            other = get(pairs, _PAIR * old + _TOKENS) >> 32
            again = other == token  # the previous replacement has just listed this position
            used -= 2 * again
            _occurs(pairs, old, -weight, -1 if again else 0)
            new = _new_pair(pairs, partners, 2 * other, other << 32 | token, first, state)
            _occurs(pairs, new, weight, 1)
            put(sites, 2 * before, new)
            put(fresh, used, before)
            put(fresh, used + 1, new)
            used += 2
        old, new = get(sites, 2 * (position + left)), _END
        if old != _END:
            other = get(pairs, _PAIR * old + _TOKENS) & _LOW
            _bump(pairs, _PAIR * old + _COUNT, -weight)
            new = _new_pair(pairs, partners, 2 * other + 1, token << 32 | other, first, state)
            _occurs(pairs, new, weight, 1)
            put(fresh, used, position)
            put(fresh, used + 1, new)
            used += 2
        put(sites, 2 * position, new)
        put(sites, 2 * (position + left), -1)
        put(sites, 2 * (position + length - 1), 1 - length)
    put(pairs, _PAIR * pair + _COUNT, 0)
    return used


@kernel
def _learn(
    sites: Array, positions: Array, pairs: Array, heap: Array, state: Array, fresh: Array, lengths: Array,
    partners: Array, merges: Array,
) -> bool:  # fmt: skip
    """Make merges until all are made or no pair is left. False means that `pairs` and `heap` must grow first."""
    while get(state, _MADE) < len(merges) and get(state, _HEAP_USED):
        pair, size = get(heap, 1), get(state, _HEAP_USED)
        count = get(pairs, _PAIR * pair + _COUNT)
        if count == 0:
            put(state, _HEAP_USED, size - 1)
            _sink(heap, size - 1, pairs, get(heap, 2 * size - 2), get(heap, 2 * size - 1))
        elif count != get(heap, 0):
            _sink(heap, size, pairs, count, pair)
        else:
            token, first = 256 + get(state, _MADE), get(state, _PAIRS_USED)
            if _PAIR * (first + 2 * (token + 1)) > len(pairs):
                return False
            tokens = get(pairs, _PAIR * pair + _TOKENS)
            put(merges, token - 256, tokens)
            put(lengths, token, get(lengths, tokens >> 32) + get(lengths, tokens & _LOW))
            _bump(state, _MADE, 1)
            used = _replace(pair, token, sites, positions, pairs, state, fresh, lengths, partners)
            _enlist(pairs, first, heap, state)
            for at in range(0, used, 2):
                _list_position(pairs, positions, get(fresh, at + 1), get(fresh, at))
    return True
