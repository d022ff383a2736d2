"""A keyed permutation that is computed, not stored: any position of it costs the same, in constant memory.

A number below side² is two digits in base `side`, and each round of a Feistel network adds a hash of one digit to the
other. A result that falls outside the range goes through again ("cycle walking"), which keeps the mapping one to one.
Saved loader states depend on every constant here.
"""

from collections.abc import Sequence
from hashlib import blake2b
from math import isqrt

import numpy as np

from tokenmill.core.ragged import Array

_ROUNDS = 8
# With digits of fewer values than this, some orders come up much more often than others.
_LEAST_SIDE = 4
_ODD_STEP = 0x9E3779B97F4A7C15


def key_of(*numbers: int) -> int:
    """A 64-bit key. Unlike a sum, it gives seed 0 in epoch 1 nothing in common with seed 1 in epoch 0."""
    return int.from_bytes(blake2b(" ".join(map(str, numbers)).encode(), digest_size=8).digest(), "little")


def _hash(values: Array) -> Array:
    """SplitMix64's finaliser."""
    values = (values ^ values >> 30) * 0xBF58476D1CE4E5B9
    values = (values ^ values >> 27) * 0x94D049BB133111EB
    hashed: Array = values ^ values >> 31
    return hashed


def shuffled(draws: Array, size: int, key: int) -> Array:
    """The items at these positions of an endless stream that gives 0 to size - 1 over and over, reshuffled."""
    return shuffled_apart(draws, np.zeros(len(draws), np.int64), [size], [key])


def shuffled_apart(draws: Array, streams: Array, sizes: Sequence[int], keys: Sequence[int]) -> Array:
    """`shuffled` of several streams at once. Draw i is of stream `streams[i]`, which has a size and a key."""
    size, key, side = (np.array(some, np.uint64)[streams] for some in (sizes, keys, list(map(_side, sizes))))
    passes, items = np.divmod(draws.astype(np.uint64), size)
    pass_keys = _hash(passes * _ODD_STEP + key)
    walking = np.arange(len(items))
    while len(walking):
        base, round_keys = side[walking], pass_keys[walking]
        high, low = np.divmod(items[walking], base)
        for _ in range(_ROUNDS):
            round_keys += _ODD_STEP
            high, low = low, (high + (_hash(low ^ round_keys) >> 1)) % base
        items[walking] = high * base + low
        walking = walking[items[walking] >= size[walking]]
    return items.astype(np.int64)


def unshuffled(items: Array, number: int, size: int, key: int) -> Array:
    """The inverse of `shuffled`: the position of each item within the pass that has this number."""
    pass_key = _hash(np.array([number], np.uint64) * _ODD_STEP + key)
    round_keys = pass_key + np.arange(_ROUNDS, 0, -1, dtype=np.int64).astype(np.uint64) * _ODD_STEP
    places, side, walking = items.astype(np.uint64), _side(size), np.arange(len(items))
    while len(walking):
        high, low = np.divmod(places[walking], side)
        for round_key in round_keys:
            high, low = (low + side - (_hash(high ^ round_key) >> 1) % side) % side, high
        places[walking] = high * side + low
        walking = walking[places[walking] >= size]
    return places.astype(np.int64)


def _side(size: int) -> int:
    return max(isqrt(size - 1) + 1, _LEAST_SIDE)
