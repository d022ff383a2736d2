"""Finding known spellings in text. A trie's edges are a table of pairs, from a node and a symbol to the next node."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np

from tokenmill.core.kernels import get, inlined, kernel, put, read_only
from tokenmill.core.ragged import Array, Texts
from tokenmill.tokenizers.kernels.pairs import NONE, pair_table, value_of

ROOT = 0
NO_ID = -1

Spellings: TypeAlias = tuple[Array, Array, Array]
"""A trie of bytes, after a flag for each two bytes with which a spelling can start. An empty one has no flags."""


def trie(entries: Iterable[tuple[Iterable[int], int]]) -> tuple[Array, Array]:
    """The edges, and each node's id, for some sequences of symbols with their ids."""
    edges: dict[tuple[int, int], int] = {}
    ends = {}
    for symbols, token in entries:
        node = ROOT
        for symbol in symbols:
            node = edges.setdefault((node, symbol), len(edges) + 1)
        ends[node] = token
    ids = np.full(len(edges) + 1, NO_ID, np.int32)
    ids[list(ends)] = list(ends.values())
    return pair_table(np.array([(*pair, node) for pair, node in edges.items()], np.int64).reshape(-1, 3)), ids


def spellings_of(ids: Mapping[bytes, int]) -> Spellings:
    openings = np.zeros((256 if ids else 0, 256), np.uint8)
    for spelling in ids:
        openings[tuple(spelling[:2])] = 1
    return openings.reshape(-1), *trie(ids.items())


def rows_holding(spellings: Spellings, texts: Texts) -> Array:
    """A flag for each text."""
    flags = np.zeros(len(texts), bool)
    _flag_rows(spellings, read_only(texts.values, np.uint8), read_only(texts.offsets, np.int64), flags)
    return flags


@inlined
def longest_at(spellings: Spellings, data: Array, start: int, stop: int) -> tuple[int, int]:
    """The id and the end of the longest spelling at `start`. If there is none, the end is `start`."""
    _, edges, ids = spellings
    node, token, end = ROOT, NO_ID, start
    for at in range(start, stop):
        node = value_of(edges, node, get(data, at))
        if node == NONE:
            break
        if get(ids, node) != NO_ID:
            token, end = get(ids, node), at + 1
    return token, end


@kernel
def find_spelling(spellings: Spellings, data: Array, start: int, stop: int) -> tuple[int, int]:
    """The start and end of the leftmost spelling, and of those the longest. If there is none, both are `stop`."""
    openings = spellings[0]
    for at in range(start, stop if len(openings) else start):
        if at + 1 == stop or get(openings, get(data, at) << 8 | get(data, at + 1)):
            end = longest_at(spellings, data, at, stop)[1]
            if end > at:
                return at, end
    return stop, stop


@kernel
def _flag_rows(spellings: Spellings, data: Array, offsets: Array, flags: Array) -> None:
    for row in range(len(flags)):
        stop = get(offsets, row + 1)
        put(flags, row, find_spelling(spellings, data, get(offsets, row), stop)[0] < stop)
