"""The facts by which records are filtered, split and sampled: a 128-bit hash of their text, and its characters."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import numpy as np
from xxhash import xxh3_128_digest

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, Texts
from tokenmill.core.storage.columns import ArrayColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store

_BYTES_AT_ONCE = 1 << 20


class Facts(Frozen):
    """Two columns about all of a record's text fields: two uint64 of hash, and their total length in code points."""

    hashes: ArrayColumn
    characters: ArrayColumn

    @classmethod
    def keep(cls, texts: Sequence[Texts], store: Store) -> Self:
        hashes = hash_texts(texts[0])
        if len(texts) > 1:
            joined = np.hstack([hashes, *map(hash_texts, texts[1:])])
            hashes = hash_texts(Texts(joined.reshape(-1).view(np.uint8), np.arange(len(joined) + 1) * 16 * len(texts)))
        return cls.in_file(store.keep_arrays(hash=hashes, chars=np.sum(list(map(count_characters, texts)), axis=0)))

    @classmethod
    def in_file(cls, file: File) -> Self:
        return cls(hashes=ArrayColumn(file=file, name="hash"), characters=ArrayColumn(file=file, name="chars"))


def hash_texts(texts: Texts) -> Array:
    view, digests = texts.values.data, bytearray()
    for first in range(0, len(texts), 1 << 16):
        bounds = texts.offsets[first : first + (1 << 16) + 1].tolist()
        digests += b"".join([xxh3_128_digest(view[start:stop]) for start, stop in pairwise(bounds)])
    return np.frombuffer(digests, "<u8").reshape(-1, 2)


def count_characters(texts: Texts) -> Array:
    """Bytes, less UTF-8's continuation bytes (0x80 to 0xBF)."""
    signed, before = texts.values.view(np.int8), np.zeros(len(texts) + 1, np.int64)
    total = 0
    for start in range(0, len(signed), _BYTES_AT_ONCE):
        found = np.flatnonzero(signed[start : start + _BYTES_AT_ONCE] < -64)
        low, high = np.searchsorted(texts.offsets, [start, start + _BYTES_AT_ONCE], "right")
        before[low:high] = total + np.searchsorted(found, texts.offsets[low:high] - start)
        total += len(found)
    return texts.lengths - np.diff(before)


def draw(hashes: Array, seed: int, purpose: int) -> Array:
    """A number in [0, 1) for each record, which depends only on its text, the seed and the purpose (0 or 1)."""
    mixed = hashes[:, purpose] + np.uint64(seed * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64's finaliser
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    uniform: Array = (mixed >> np.uint64(11)) / 2.0**53
    return uniform
