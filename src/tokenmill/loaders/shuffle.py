"""A keyed permutation that is computed, not stored: any position of it costs the same, in constant memory.

A number below side² is two digits in base `side`, and each round of a Feistel network adds a hash of one digit to the
other. A result that falls outside the range goes through again ("cycle walking"), which keeps the mapping one to one.
Saved loader states depend on every constant here.
"""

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
    passes, items = np.divmod(draws.astype(np.uint64), size)
    keys = _hash(passes * _ODD_STEP + key)
    side = max(isqrt(size - 1) + 1, _LEAST_SIDE)
    walking = np.arange(len(items))
    while len(walking):
        high, low = np.divmod(items[walking], side)
        round_keys = keys[walking]
        for _ in range(_ROUNDS):
            round_keys += _ODD_STEP
            high, low = low, (high + (_hash(low ^ round_keys) >> 1)) % side
        items[walking] = high * side + low
        walking = walking[items[walking] >= size]
    return items.astype(np.int64)
