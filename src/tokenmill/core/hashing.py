"""What records are compared, split and sampled by: a 128-bit hash of their text, and their number of characters."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from xxhash import xxh3_128_digest

from tokenmill.core.ragged import Array, Texts, numba_is_loaded

_TEXTS_AT_ONCE = 1 << 16
_BYTES_AT_ONCE = 1 << 20
_HASH_BYTES = 16


def hash_texts(texts: Texts) -> Array:
    """Two uint64 for each text."""
    view, digests = texts.values.data, bytearray()
    for first in range(0, len(texts), _TEXTS_AT_ONCE):
        bounds = texts.offsets[first : first + _TEXTS_AT_ONCE + 1].tolist()
        digests += b"".join([xxh3_128_digest(view[start:stop]) for start, stop in pairwise(bounds)])
    return np.frombuffer(digests, "<u8").reshape(-1, 2)


def hash_records(fields: Sequence[Texts]) -> Array:
    """Two uint64 for each record: the hash of its one field, or else the hash of all its fields' hashes."""
    if len(fields) == 1:
        return hash_texts(fields[0])
    hashes = np.hstack([hash_texts(texts) for texts in fields])
    offsets = np.arange(len(hashes) + 1) * _HASH_BYTES * len(fields)
    return hash_texts(Texts(hashes.reshape(-1).view(np.uint8), offsets))


def count_characters(*fields: Texts) -> Array:
    """Each record's code points, in all of these fields together."""
    counts: Array = np.sum([_count_characters(texts) for texts in fields], axis=0)
    return counts


def _count_characters(texts: Texts) -> Array:
    """In UTF-8 every byte starts a character, but for those from 0x80 to 0xBF."""
    if len(texts.values) > _BYTES_AT_ONCE and numba_is_loaded():
        from tokenmill.core import array_kernels

        return array_kernels.count_characters(texts.values, texts.offsets)
    signed, before = texts.values.view(np.int8), np.zeros(len(texts) + 1, np.int64)
    total = 0
    for start in range(0, len(signed), _BYTES_AT_ONCE):
        found = np.flatnonzero(signed[start : start + _BYTES_AT_ONCE] < -64)
        low, high = np.searchsorted(texts.offsets, [start, start + _BYTES_AT_ONCE], "right")
        before[low:high] = total + np.searchsorted(found, texts.offsets[low:high] - start)
        total += len(found)
    return np.diff(texts.offsets - before)


def draw(hashes: Array, seed: int, purpose: int) -> Array:
    """A number in [0, 1) for each record, which depends only on its hash and the seed.

    `purpose` is 0 or 1, and chooses the half of the hash, so that two uses of one seed are independent.
    """
    mixed = hashes[:, purpose] + np.uint64(seed * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64's finaliser
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    uniform: Array = (mixed >> np.uint64(11)) / 2.0**53
    return uniform
