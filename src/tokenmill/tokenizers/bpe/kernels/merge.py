"""Applying BPE merges to one pretoken: always the earliest merge present, at its leftmost position.

Merge k makes id 256 + k, so the earliest merge is the one with the smallest id. Tokens are a linked list over the
pretoken's bytes, and each position has the key `id << bits | position` of the merge that starts there. A short pretoken
finds its least key with vector instructions; a long one keeps a tournament tree, so that none takes quadratic time.
"""

import numpy as np

from tokenmill.kernels import LANES, get, inlined, kernel, least, put, store64
from tokenmill.ragged import Array

ID_BITS = 21
_NONE = (1 << ID_BITS) - 1
_POSITION_BITS = 32 - ID_BITS
_SCANNED = 1 << _POSITION_BITS
_NO_KEY = (1 << 32) - 1
_MIX_A, _MIX_B = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D
_TOKEN, _BEFORE, _AFTER, _LINK = 0, 1, 2, 4
_BYTE_PAIRS = 1 << 16


def merge_tables(merges: Array) -> tuple[Array, Array]:
    """The id that each pair makes: by index for two bytes, and in a cuckoo table of `pair << ID_BITS | id` for all."""
    pairs, first = np.unique(merges[:, 0] << ID_BITS | merges[:, 1], return_index=True)
    of_bytes = first[merges[first].max(axis=1, initial=0) < 256]
    byte_pairs = np.full(_BYTE_PAIRS, _NONE, np.uint32)
    byte_pairs[merges[of_bytes, 0] << 8 | merges[of_bytes, 1]] = 256 + of_bytes
    table = np.full(1 << (len(pairs) * 2 + 8).bit_length(), -1, np.int64)
    while not _fill(table, pairs << ID_BITS | 256 + first):
        table = np.full(2 * len(table), -1, np.int64)
    return byte_pairs, table


def work_arrays(longest: int) -> tuple[Array, Array, Array]:
    """The links, keys and tree for pretokens of up to `longest` bytes. Only what a pretoken touches takes memory."""
    links = np.empty(_LINK * (longest + 2), np.int32)
    return links, np.empty(_SCANNED + LANES, np.uint32), np.empty(2 * longest + 4, np.int64)


@inlined
def _slots(table: Array, pair: int) -> tuple[int, int]:
    return pair * _MIX_A >> 38 & len(table) - 1, pair * _MIX_B >> 38 & len(table) - 1


@kernel
def _fill(table: Array, entries: Array) -> bool:
    for index in range(len(entries)):
        entry, slot, moves = get(entries, index), -1, 0
        while entry != -1:
            one, other = _slots(table, entry >> ID_BITS)
            slot = other if slot == one else one
            evicted = get(table, slot)
            put(table, slot, entry)
            entry, moves = evicted, moves + 1
            if moves > 500:
                return False
    return True


@inlined
def _merged(table: Array, left: int, right: int) -> int:
    """The id that two tokens make, or NONE. There is no branch: hits and misses alternate unpredictably."""
    pair = left << ID_BITS | right
    one, other = _slots(table, pair)
    wanted = pair << ID_BITS
    found = min(np.uint64(get(table, one) ^ wanted), np.uint64(get(table, other) ^ wanted))
    return np.int64(min(found, np.uint64(_NONE)))  # type: ignore[return-value]


@inlined
def _link(data: Array, start: int, size: int, links: Array) -> None:
    """Positions count from 1. Before the first and after the last stands a token that merges with nothing."""
    put(links, _TOKEN, _NONE - 1)
    for position in range(1, size + 1):
        put(links, _LINK * position + _TOKEN, get(data, start + position - 1))
        put(links, _LINK * position + _BEFORE, position - 1)
        put(links, _LINK * position + _AFTER, position + 1)
    put(links, _LINK * (size + 1) + _TOKEN, _NONE - 1)


@inlined
def _join(table: Array, links: Array, position: int, token: int) -> tuple[int, int, int, int]:
    """Merge at a position. Returns the positions gone and before, and the ids that can now be made before and here."""
    gone, before = get(links, _LINK * position + _AFTER), get(links, _LINK * position + _BEFORE)
    after = get(links, _LINK * gone + _AFTER)
    put(links, _LINK * position + _TOKEN, token)
    put(links, _LINK * position + _AFTER, after)
    put(links, _LINK * after + _BEFORE, position)
    made_before = _merged(table, get(links, _LINK * before + _TOKEN), token)
    return gone, before, made_before, _merged(table, token, get(links, _LINK * after + _TOKEN))


@inlined
def _least_key(keys: Array, size: int) -> int:
    best = least(keys, 0)
    block = LANES
    while block < size:
        best, block = min(best, least(keys, block)), block + LANES
    return best


@inlined
def _merge_short(
    data: Array, start: int, size: int, byte_pairs: Array, table: Array, links: Array, keys: Array
) -> None:
    for block in range(0, size + 1, LANES):
        for lane in range(LANES):
            put(keys, block + lane, _NO_KEY)
    for position in range(1, size):
        made = get(byte_pairs, get(data, start + position - 1) << 8 | get(data, start + position))
        put(keys, position, made << _POSITION_BITS | position)
    best = _least_key(keys, size)
    while best >> _POSITION_BITS != _NONE:
        position = best & _SCANNED - 1
        gone, before, made_before, made_here = _join(table, links, position, best >> _POSITION_BITS)
        # The two new keys are left out of the scan, so that it need not wait for their look-ups.
        put(keys, gone, _NO_KEY)
        put(keys, before, _NO_KEY)
        put(keys, position, _NO_KEY)
        best = _least_key(keys, size)
        key_before, key_here = made_before << _POSITION_BITS | before, made_here << _POSITION_BITS | position
        put(keys, before, key_before)
        put(keys, position, key_here)
        best = min(best, min(key_before, key_here))


@inlined
def _set_leaf(tree: Array, leaves: int, position: int, made: int) -> None:
    node = leaves + position
    put(tree, node, made << 32 | position)
    while node > 1:
        smaller = min(get(tree, node), get(tree, node ^ 1))
        node >>= 1
        if get(tree, node) == smaller:
            return
        put(tree, node, smaller)


@kernel
def _merge_long(data: Array, start: int, size: int, byte_pairs: Array, table: Array, links: Array, tree: Array) -> None:
    leaves = size + 1
    for position in range(leaves):
        made = _NONE
        if 0 < position < size:
            made = get(byte_pairs, get(data, start + position - 1) << 8 | get(data, start + position))
        put(tree, leaves + position, made << 32 | position)
    for node in range(leaves - 1, 0, -1):
        put(tree, node, min(get(tree, 2 * node), get(tree, 2 * node + 1)))
    while get(tree, 1) >> 32 != _NONE:
        token, position = get(tree, 1) >> 32, get(tree, 1) & _NO_KEY
        gone, before, made_before, made_here = _join(table, links, position, token)
        _set_leaf(tree, leaves, gone, _NONE)
        _set_leaf(tree, leaves, before, made_before)
        _set_leaf(tree, leaves, position, made_here)


@kernel
def merge_pretoken(
    data: Array, start: int, size: int, byte_pairs: Array, table: Array, links: Array, keys: Array, tree: Array,
    out: Array, end: int, width: int,
) -> int:  # fmt: skip
    """Write a pretoken's ids, `width` bytes each, at `out[end:]`. Returns their end, and overwrites a few more."""
    _link(data, start, size, links)
    if size < _SCANNED:
        _merge_short(data, start, size, byte_pairs, table, links, keys)
    else:
        _merge_long(data, start, size, byte_pairs, table, links, tree)
    position = 1
    while position <= size:
        store64(out, end, get(links, _LINK * position + _TOKEN))
        position, end = get(links, _LINK * position + _AFTER), end + width
    return end
