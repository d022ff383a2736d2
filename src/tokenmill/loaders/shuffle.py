"""A keyed permutation that is computed, not stored: any position of it costs the same, in constant memory.

A number below side² is two digits in base `side`, and each round of a Feistel network adds a hash of one digit to the
other. A result that falls outside the range goes through again ("cycle walking"), which keeps the mapping one to one.
Saved loader states depend on every constant here.
"""

from hashlib import blake2b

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


def shuffled(draws: Array, size: int | Array, key: int | Array) -> Array:
    """The items at these positions of an endless stream that gives 0 to size - 1 over and over, reshuffled.

    With a size and a key for each draw, it serves many streams at once. A call costs much the same for 1 draw as 500.
    """
    size, key, side = (np.broadcast_to(np.asarray(one, np.uint64), len(draws)) for one in (size, key, _side(size)))
    passes, items = np.divmod(draws.astype(np.uint64), size)
    pass_keys = _hash(passes * _ODD_STEP + key)
    walking = np.flatnonzero(size > 1)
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


def _side(size: int | Array) -> Array:
    """The least number whose square is at least the size. A float's root is close enough for any size below 2**62."""
    sizes = np.atleast_1d(np.asarray(size, np.uint64))
    side: Array = np.maximum(np.sqrt(sizes).astype(np.uint64), _LEAST_SIDE)
    side += side * side < sizes
    return side
