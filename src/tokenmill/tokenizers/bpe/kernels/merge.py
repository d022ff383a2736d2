"""Applying BPE merges to one pretoken: always the one of the lowest rank, at its leftmost position.

Tokens are a linked list over the pretoken's first symbols, and each position has the key `rank << bits | position` of
the merge that starts there. A short pretoken finds its least key with vector instructions; a long one keeps a
tournament tree, so that none takes quadratic time.
"""

from typing import TypeAlias

import numpy as np

from tokenmill.core.kernels import LANES, get, inlined, kernel, least, put, store64
from tokenmill.core.ragged import Array
from tokenmill.tokenizers.bpe.model import LEFT, MADE, RANK, RIGHT, BpeModel
from tokenmill.tokenizers.kernels.pairs import BITS, NONE, pair_table, value_of
from tokenmill.tokenizers.kernels.pretokens import character

Tables: TypeAlias = tuple[Array, Array, Array, Array, Array, Array]
Work: TypeAlias = tuple[Array, ...]

# The tables give: a byte's id; a code point's id plus one, or 0; the rank of two bytes; the rank of two tokens; the id
# that a rank makes; and for the ranks that make several, the id that two tokens make.
_BYTE_IDS, _CHARACTER_IDS, _BYTE_RANKS, _RANKS, _MADE, _TIED = range(6)
_SEVERAL = -1
_POSITION_BITS = 32 - BITS
_SCANNED = 1 << _POSITION_BITS
_NO_KEY = (1 << 32) - 1
_TOKEN, _BEFORE, _AFTER, _RANK, _LINK = range(5)


def merge_tables(model: BpeModel) -> Tables:
    merges, byte_ids = model.merges, model.byte_ids.astype(np.int32)
    character_ids = np.zeros(1 << 21 if model.character_ids else 0, np.int32)
    character_ids[list(map(ord, model.character_ids))] = [token + 1 for token in model.character_ids.values()]

    byte_of = np.full(len(model.spellings), -1)
    byte_of[byte_ids] = np.arange(256)
    of_bytes = merges[(byte_of[merges[:, LEFT]] >= 0) & (byte_of[merges[:, RIGHT]] >= 0)]
    byte_ranks = np.full(1 << 16, NONE, np.uint32)
    byte_ranks[byte_of[of_bytes[:, LEFT]] << 8 | byte_of[of_bytes[:, RIGHT]]] = of_bytes[:, RANK]

    ranks, made = merges[:, RANK], np.zeros(merges[:, RANK].max(initial=0) + 1, np.int32)
    made[ranks] = merges[:, MADE]
    made[ranks[made[ranks] != merges[:, MADE]]] = _SEVERAL
    tied = merges[made[ranks] == _SEVERAL][:, [LEFT, RIGHT, MADE]]
    return byte_ids, character_ids, byte_ranks, pair_table(merges), made, pair_table(tied)


def work_arrays(longest: int) -> Work:
    """The links, keys and tree for pretokens of up to `longest` bytes."""
    links = np.empty(_LINK * (longest + 2), np.int32)
    return links, np.empty(_SCANNED + LANES, np.uint32), np.empty(2 * longest + 4, np.int64)


@inlined
def _place(links: Array, position: int, token: int) -> None:
    put(links, _LINK * position + _TOKEN, token)
    put(links, _LINK * position + _BEFORE, position - 1)
    put(links, _LINK * position + _AFTER, position + 1)


@inlined
def _link_bytes(data: Array, start: int, size: int, tables: Tables, links: Array) -> None:
    before = 0
    for position in range(1, size + 1):
        byte = get(data, start + position - 1)
        _place(links, position, get(tables[_BYTE_IDS], byte))
        put(links, _LINK * (position - 1) + _RANK, get(tables[_BYTE_RANKS], before << 8 | byte))
        before = byte


@inlined
def _link_characters(data: Array, at: int, stop: int, tables: Tables, links: Array) -> int:
    """Returns the number of positions."""
    size = 0
    while at < stop:
        code, length = character(data, at, stop)
        token = get(tables[_CHARACTER_IDS], code) - 1
        for byte in range(at, at + (length if token < 0 else 1)):
            size += 1
            _place(links, size, get(tables[_BYTE_IDS], get(data, byte)) if token < 0 else token)
        at += length
    for link in range(_LINK, _LINK * size, _LINK):
        rank = value_of(tables[_RANKS], get(links, link + _TOKEN), get(links, link + _LINK + _TOKEN))
        put(links, link + _RANK, rank)
    return size


@inlined
def _join(tables: Tables, links: Array, position: int, rank: int) -> tuple[int, int, int, int]:
    """Merge at a position. Returns the positions gone and before, and the ranks of the new pairs before and here."""
    gone, before = get(links, _LINK * position + _AFTER), get(links, _LINK * position + _BEFORE)
    after, token = get(links, _LINK * gone + _AFTER), get(tables[_MADE], rank)
    if token == _SEVERAL:
        token = value_of(tables[_TIED], get(links, _LINK * position + _TOKEN), get(links, _LINK * gone + _TOKEN))
    put(links, _LINK * position + _TOKEN, token)
    put(links, _LINK * position + _AFTER, after)
    put(links, _LINK * after + _BEFORE, position)
    rank_before = value_of(tables[_RANKS], get(links, _LINK * before + _TOKEN), token)
    return gone, before, rank_before, value_of(tables[_RANKS], token, get(links, _LINK * after + _TOKEN))


@inlined
def _least_key(keys: Array, size: int) -> int:
    best = least(keys, 0)
    block = LANES
    while block < size:
        best, block = min(best, least(keys, block)), block + LANES
    return best


@inlined
def _merge_short(size: int, tables: Tables, links: Array, keys: Array) -> None:
    for block in range(0, size + 1, LANES):
        for lane in range(LANES):
            put(keys, block + lane, _NO_KEY)
    for position in range(1, size):
        put(keys, position, get(links, _LINK * position + _RANK) << _POSITION_BITS | position)
    best = _least_key(keys, size)
    while best >> _POSITION_BITS != NONE:
        position = best & _SCANNED - 1
        gone, before, rank_before, rank_here = _join(tables, links, position, best >> _POSITION_BITS)
        # The two new keys are left out of the scan, so that it need not wait for their look-ups.
        put(keys, gone, _NO_KEY)
        put(keys, before, _NO_KEY)
        put(keys, position, _NO_KEY)
        best = _least_key(keys, size)
        key_before, key_here = rank_before << _POSITION_BITS | before, rank_here << _POSITION_BITS | position
        put(keys, before, key_before)
        put(keys, position, key_here)
        best = min(best, min(key_before, key_here))


@inlined
def _set_leaf(tree: Array, leaves: int, position: int, rank: int) -> None:
    node = leaves + position
    put(tree, node, rank << 32 | position)
    while node > 1:
        smaller = min(get(tree, node), get(tree, node ^ 1))
        node >>= 1
        if get(tree, node) == smaller:
            return
        put(tree, node, smaller)


@kernel
def _merge_long(size: int, tables: Tables, links: Array, tree: Array) -> None:
    leaves = size + 1
    for position in range(leaves):
        rank = get(links, _LINK * position + _RANK) if 0 < position < size else NONE
        put(tree, leaves + position, rank << 32 | position)
    for node in range(leaves - 1, 0, -1):
        put(tree, node, min(get(tree, 2 * node), get(tree, 2 * node + 1)))
    while get(tree, 1) >> 32 != NONE:
        rank, position = get(tree, 1) >> 32, get(tree, 1) & _NO_KEY
        gone, before, rank_before, rank_here = _join(tables, links, position, rank)
        _set_leaf(tree, leaves, gone, NONE)
        _set_leaf(tree, leaves, before, rank_before)
        _set_leaf(tree, leaves, position, rank_here)


@inlined
def merge_pretoken(
    data: Array, start: int, size: int, tables: Tables, work: Work, out: Array, end: int, width: int
) -> int:
    """Write a pretoken's ids, `width` bytes each, at `out[end:]`. Returns their end, and overwrites a few more."""
    links, keys, tree = work
    if len(tables[_CHARACTER_IDS]):
        size = _link_characters(data, start, start + size, tables, links)
    else:
        _link_bytes(data, start, size, tables, links)
    # Positions count from 1. Before the first and after the last stands a token that merges with nothing.
    put(links, _TOKEN, NONE - 1)
    put(links, _LINK * (size + 1) + _TOKEN, NONE - 1)
    if size < _SCANNED:
        _merge_short(size, tables, links, keys)
    else:
        _merge_long(size, tables, links, tree)
    position = 1
    while position <= size:
        store64(out, end, get(links, _LINK * position + _TOKEN))
        position, end = get(links, _LINK * position + _AFTER), end + width
    return end
