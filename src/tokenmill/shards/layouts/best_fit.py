"""The best-fit kernel: each item goes to the bin with the least room that still holds it, or else to a new bin.

Bins with equal room form a stack, so a tie goes to the bin that was filled last. A binary tree over the amounts of
room says which stacks hold a bin: node n has children 2n and 2n + 1, and room r is the leaf `leaves + r`.
Placing an item costs O(log capacity).
"""

import numpy as np

from tokenmill.core.kernels import allocating_kernel
from tokenmill.core.ragged import Array

_NONE = -1


@allocating_kernel
def _mark(tree: Array, node: int, occupied: bool) -> None:
    tree[node] = occupied
    while node > 1:
        node >>= 1
        tree[node] = tree[2 * node] | tree[2 * node + 1]


@allocating_kernel
def _least_room(tree: Array, leaves: int, size: int) -> int:
    """The least room of at least `size` that some bin has."""
    node = leaves + size
    while not tree[node]:
        while node & 1:
            node >>= 1
        if node == 0:
            return _NONE
        node += 1
    while node < leaves:
        node = 2 * node if tree[2 * node] else 2 * node + 1
    return node - leaves


@allocating_kernel
def best_fit(sizes: Array, capacity: int) -> Array:
    """The bin of each item, numbered in the order that bins are opened. Sizes are from 1 to `capacity`."""
    leaves = 1
    while leaves <= capacity:
        leaves *= 2
    tree = np.zeros(2 * leaves, np.bool_)
    top = np.empty(capacity + 1, np.int64)
    below = np.empty(len(sizes), np.int64)
    bins = np.empty(len(sizes), np.int64)
    opened = 0
    for item in range(len(sizes)):
        room = _least_room(tree, leaves, sizes[item])
        if room == _NONE:
            chosen, room = opened, capacity
            opened += 1
        else:
            chosen = top[room]
            top[room] = below[chosen]
            _mark(tree, leaves + room, top[room] != _NONE)
        bins[item] = chosen
        room -= sizes[item]
        below[chosen] = top[room] if tree[leaves + room] else _NONE
        top[room] = chosen
        _mark(tree, leaves + room, True)
    return bins
