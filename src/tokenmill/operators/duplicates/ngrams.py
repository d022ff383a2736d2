"""Hashes of the runs of words in texts, with case, accents, punctuation and spacing ignored. Digits count.

A word is a run of letters, digits and their marks, or one Han or kana character: `Café, 2 水车` has `cafe`, `2`,
`水` and `车`. One table folds every character, and a word's hash rolls into those of the n-grams that hold it.
"""

import unicodedata
from functools import cache
from typing import NamedTuple

import numpy as np

from tokenmill.core.kernels import get, inlined, kernel, put
from tokenmill.core.ragged import Array, Ragged, Texts
from tokenmill.operators.quality.characters import character_at, mix

# An entry of the table is the folded code point, or one of the first two. ALONE is added to a word of one character.
GAP, IGNORED, ALONE = 0, -1, 1 << 21
_ACCENTS = dict.fromkeys(range(0x300, 0x370))
_ALONE = ((0x3040, 0x3100), (0x3400, 0xA000), (0xF900, 0xFB00), (0x20000, 0x40000))
_FOLDED = ((0, 0x3400), (0xA000, 0xAC00), (0xFB00, 0x10000))
_MOST_SIEVE_BITS = 23
_IN_WORD, _IN_GRAM = 0x3C6EF372FE94F82B, 0x2545F4914F6CDD1D


class Words(NamedTuple):
    """Each text's words. For each of them, `starts` and `stops` give its bytes among all the texts' values.

    The bytes begin where the word before ends.
    """

    hashes: Ragged
    starts: Array
    stops: Array


def _fold(character: str) -> int:
    plain = unicodedata.normalize("NFKD", character).casefold().translate(_ACCENTS)
    category = unicodedata.category(character)
    if not plain or (category == "Cf" and character != "\N{ZERO WIDTH SPACE}"):
        return IGNORED
    if category[0] not in "LMN":
        return GAP
    return ord(plain if len(plain) == 1 else character.lower()[0])


@cache
def folding_table() -> Array:
    codes = np.arange(0x110000, dtype="<i4")
    table = np.where(np.strings.isalnum(codes.view("<U1")), codes, GAP).astype(np.int32)
    for start, stop in _FOLDED:
        table[start:stop] = [_fold(chr(code)) for code in range(start, stop)]
    for start, stop in _ALONE:
        table[(table >= start) & (table < stop)] += ALONE
    return table


def words_of(texts: Texts) -> Words:
    """It takes 20 bytes for a word, so give it a megabyte or so at a time."""
    room = (len(texts.values) + len(texts)) // 2 + 2
    words, starts, stops = np.empty((3, room), np.int64)
    offsets = np.zeros(len(texts) + 1, np.int64)
    _hash_all_words(texts.values, texts.offsets, folding_table(), words, starts, stops, offsets)
    return Words(Ragged(words[: offsets[-1]], offsets), starts[: offsets[-1]], stops[: offsets[-1]])


def hash_runs(words: Array, n: int) -> Array:
    """For each place among some words, the hash of the n words from there on. It takes no notice of a text's end."""
    hashes = np.empty(max(len(words) - n + 1, 0), np.int64)
    _hash_runs(words, n, hashes)
    return hashes


def hash_ngrams(texts: Texts, n: int) -> Ragged:
    """The hashes of each text's n-grams. A text of fewer than n words has none."""
    words = words_of(texts).hashes
    counts = np.maximum(words.lengths - n + 1, 0)
    return Ragged.from_spans(hash_runs(words.values, n), words.offsets[:-1], counts)


@inlined
def hash_words(data: Array, at: int, stop: int, table: Array, words: Array, ends: Array) -> int:
    """The count of a text's words. Each gets its hash, not yet mixed, and the byte at which it ends.

    The word so far is written at every character, and kept only if it ends there: a branch would be mispredicted.
    """
    count = word = 0
    while at < stop:
        code, size = character_at(data, at)
        folded = get(table, code)
        put(words, count, word)
        put(ends, count, at)
        at += size
        if folded >= ALONE:
            count += word != 0
            words[count], ends[count] = folded, at
            count, word = count + 1, 0
        elif folded != IGNORED:
            is_gap = folded == GAP
            count += is_gap & (word != 0)
            word = (word * _IN_WORD + folded) & (is_gap - 1)
    words[count], ends[count] = word, stop
    return count + (word != 0)


@kernel
def _hash_all_words(
    data: Array, bounds: Array, table: Array, words: Array, starts: Array, stops: Array, offsets: Array
) -> None:
    for record in range(len(bounds) - 1):
        first, start = offsets[record], bounds[record]
        offsets[record + 1] = first + hash_words(data, start, bounds[record + 1], table, words[first:], stops[first:])
        for word in range(first, offsets[record + 1]):
            put(words, word, mix(0, get(words, word)))
            put(starts, word, start)
            start = get(stops, word)


@kernel
def _hash_runs(words: Array, n: int, hashes: Array) -> None:
    oldest, rolling = 1, 0
    for _ in range(n - 1):
        oldest *= _IN_GRAM
    for last in range(len(words)):
        rolling = rolling * _IN_GRAM + get(words, last)
        if last >= n - 1:
            put(hashes, last - n + 1, rolling)
            rolling -= get(words, last - n + 1) * oldest


def sieve_of(hashes: Array) -> Array:
    """A Bloom filter in which a hash has all its bits in one word. It has 32 bits or more for each."""
    sieve = np.zeros(1 << min(max(len(hashes) // 2, 1).bit_length(), _MOST_SIEVE_BITS), np.int64)
    _fill_sieve(hashes, sieve)
    return sieve


def sift(hashes: Array, sieve: Array) -> Array:
    """The positions of the hashes that may be in the sieve."""
    passed = np.empty(len(hashes) + 1, np.int64)
    return passed[: _sift(hashes, sieve, passed)]


@inlined
def _place_in(sieve: Array, value: int) -> tuple[int, int]:
    bits = 1 << (value >> 16 & 63) | 1 << (value >> 22 & 63) | 1 << (value >> 28 & 63)
    return value >> 34 & len(sieve) - 1, bits


@kernel
def _fill_sieve(hashes: Array, sieve: Array) -> None:
    for at in range(len(hashes)):
        word, bits = _place_in(sieve, get(hashes, at))
        put(sieve, word, get(sieve, word) | bits)


@kernel
def _sift(hashes: Array, sieve: Array, passed: Array) -> int:
    count = 0
    for at in range(len(hashes)):
        word, bits = _place_in(sieve, get(hashes, at))
        put(passed, count, at)
        count += get(sieve, word) & bits == bits
    return count
