"""Counting a text's letters, for `language`. It is apart because importing a kernel takes half a second."""

import unicodedata
from functools import cache

import numpy as np

from tokenmill.core.kernels import get, kernel
from tokenmill.core.ragged import Array, Texts
from tokenmill.operators.quality.characters import character_at

_LETTER, _OTHER, _SPACE = range(3)


def count_letters(texts: Texts) -> tuple[Array, Array]:
    """Each text's letters, with their accents and vowel signs, and its other characters that are no white space."""
    counts = np.zeros((len(texts), 3), np.int64)
    _count(texts.values, texts.offsets, _kinds(), counts)
    return counts[:, _LETTER], counts[:, _OTHER]


@cache
def _kinds() -> Array:
    every = np.arange(0x110000, dtype="<u4").view("<U1")
    kinds = np.where(np.strings.isalpha(every), _LETTER, _OTHER).astype(np.uint8)
    kinds[np.strings.isspace(every)] = _SPACE
    kinds[[code for code in range(0x2000) if unicodedata.category(chr(code))[0] == "M"]] = _LETTER  # none of emoji's
    return kinds


@kernel
def _count(data: Array, bounds: Array, kinds: Array, counts: Array) -> None:
    for record in range(len(counts)):
        at = bounds[record]
        while at < bounds[record + 1]:
            code, size = character_at(data, at)
            counts[record, get(kinds, code)] += 1
            at += size
