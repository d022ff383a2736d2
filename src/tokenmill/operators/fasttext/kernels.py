"""The hot loops of a fastText classifier: from texts to the mean of their features' rows.

A text's features are its known words, the character n-grams of all its words, and its n-grams of words. The rows of one
word always have the same sum, so sums are kept in a cache that a 64-bit hash of the word addresses directly. Every word
goes through that cache, so no result depends on which words were there before.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from tokenmill.core.kernels import inlined, kernel
from tokenmill.core.ragged import Array
from tokenmill.operators.fasttext.matrix import CENTROIDS, Matrix

EMPTY = -1
SIEVE_BYTES = 1 << 18

_int: Callable[[Any], int] = cast(Any, np.int64)  # in numba, `int` would leave an unsigned number unsigned
_ENTRY_TAIL = 10  # after a dictionary entry's spelling: a NUL, a count and a type
_FNV_START, _FNV_PRIME = np.uint32(2166136261), np.uint32(16777619)
_NGRAM_FACTOR = np.uint64(116049371)
_MIX = np.uint64(0x9E3779B97F4A7C15)
_END = np.frombuffer(b"</s>", np.uint8)
_LABEL_PREFIX = np.frombuffer(b"__label__", np.uint8)
_OPEN, _CLOSE = np.uint8(ord("<")), np.uint8(ord(">"))
_IS_LABEL, _IS_END = -1, 1 << 30
"""In place of a word's count of rows, and added to it."""


class Features(NamedTuple):
    """What turns a word into rows.

    Both tables use linear probing. `entries` has dictionary entries, and `kept_buckets` a pruned model's pairs.
    Most n-grams are pruned, so a `sieve` of bits, which fits the processor's cache, is asked first.
    """

    data: Array
    starts: Array
    words: int
    entries: Array
    buckets: int
    is_pruned: bool
    kept_buckets: Array
    sieve: Array
    shortest_ngram: int
    longest_ngram: int
    word_ngrams: int


class WordCache(NamedTuple):
    """For each slot: the `keys` of its word, fastText's own hash of it with its count of rows, and their `sums`."""

    keys: Array
    facts: Array
    sums: Array


@kernel
def find_entries(data: Array, at: int, starts: Array) -> bool:
    """Fill in where each entry of the dictionary starts, and where the last one ends. False if the data ends first."""
    for entry in range(len(starts) - 1):
        starts[entry] = at
        while at < len(data) and data[at]:
            at += 1
        at += _ENTRY_TAIL
    starts[-1] = at
    return at <= len(data)


@inlined
def _hashed(state: np.uint32, byte: np.uint8) -> np.uint32:
    """One step of FNV-1a. fastText extends each byte's sign first."""
    return np.uint32((state ^ np.uint32(np.int8(byte))) * _FNV_PRIME)


@inlined
def _hash_of(data: Array, start: int, stop: int) -> np.uint32:
    state = _FNV_START
    for at in range(start, stop):
        state = _hashed(state, data[at])
    return state


@inlined
def _first_slot(value: int, slots: int) -> int:
    return _int((np.uint64(value) * _MIX) >> np.uint64(32)) & (slots - 1)


@inlined
def _is_at(data: Array, start: int, other: Array, other_start: int, length: int) -> bool:
    for at in range(length):  # noqa: SIM110 - numba compiles no generator
        if data[start + at] != other[other_start + at]:
            return False
    return True


@kernel
def index_entries(data: Array, starts: Array, entries: Array) -> None:
    for entry in range(len(starts) - 1):
        slot = _first_slot(_int(_hash_of(data, starts[entry], starts[entry + 1] - _ENTRY_TAIL)), len(entries))
        while entries[slot] != EMPTY:
            slot = (slot + 1) & (len(entries) - 1)
        entries[slot] = entry


@kernel
def index_buckets(pairs: Array, table: Array, sieve: Array) -> None:
    for pair in range(len(pairs)):
        sieve[(pairs[pair, 0] >> 3) & (SIEVE_BYTES - 1)] |= 1 << (pairs[pair, 0] & 7)
        slot = _first_slot(pairs[pair, 0], len(table))
        while table[slot, 0] != EMPTY and table[slot, 0] != pairs[pair, 0]:
            slot = (slot + 1) & (len(table) - 1)
        table[slot, 0], table[slot, 1] = pairs[pair, 0], pairs[pair, 1]


@inlined
def _entry_of(features: Features, text: Array, start: int, stop: int, word_hash: int) -> int:
    entries, starts = features.entries, features.starts
    slot = _first_slot(word_hash, len(entries))
    while entries[slot] != EMPTY:
        entry = entries[slot]
        is_as_long = starts[entry + 1] - _ENTRY_TAIL - starts[entry] == stop - start
        if is_as_long and _is_at(text, start, features.data, starts[entry], stop - start):
            break
        slot = (slot + 1) & (len(entries) - 1)
    return _int(entries[slot])


@inlined
def _add_row(matrix: Matrix, row: int, total: Array) -> None:
    width, values = matrix.width, matrix.values
    if not matrix.piece_width:
        first = np.uint64(row * width)
        for column in range(np.uint64(width)):  # numba checks a signed index for being negative
            total[column] += values[first + column]
        return
    norm = matrix.norms[matrix.norm_codes[row]] if len(matrix.norms) else np.float32(1)
    pieces = -(-width // matrix.piece_width)
    for piece in range(pieces):
        start = piece * matrix.piece_width
        own_width = min(matrix.piece_width, width - start)
        centroid = start * CENTROIDS + matrix.codes[row * pieces + piece] * own_width
        for column in range(own_width):
            total[start + column] += norm * values[centroid + column]


@kernel
def decode_rows(matrix: Matrix, rows: Array) -> None:
    """Add a matrix's rows to a dense array of its shape."""
    for row in range(matrix.rows):
        _add_row(matrix, row, rows[row])


@inlined
def _add_bucket(features: Features, matrix: Matrix, bucket: int, total: Array) -> int:
    """Add an n-gram's row. Gives 1, or 0 if the model has pruned it."""
    if features.is_pruned:
        if not features.sieve[(bucket >> 3) & (SIEVE_BYTES - 1)] & (1 << (bucket & 7)):
            return 0
        table = features.kept_buckets
        slot = _first_slot(bucket, len(table))
        while table[slot, 0] != bucket:
            if table[slot, 0] == EMPTY:
                return 0
            slot = (slot + 1) & (len(table) - 1)
        bucket = table[slot, 1]
    _add_row(matrix, features.words + bucket, total)
    return 1


@inlined
def _add_character_ngrams(features: Features, matrix: Matrix, text: Array, start: int, stop: int, total: Array) -> int:
    """Those of `<word>`, but for a lone bracket. The brackets are at `start - 1` and at `stop`."""
    count, buckets = 0, features.buckets
    inverse = np.uint64((1 << 32) // buckets)
    for first in range(start - 1, stop + 1):
        if start <= first < stop and text[first] & 0xC0 == 0x80:
            continue
        state, at, characters = _FNV_START, first, 0
        while at <= stop and characters < features.longest_ngram:
            state = _hashed(state, _OPEN if at < start else _CLOSE if at == stop else text[at])
            at, characters = at + 1, characters + 1
            while at < stop and text[at] & 0xC0 == 0x80:
                state, at = _hashed(state, text[at]), at + 1
            if characters >= features.shortest_ngram and (characters > 1 or start <= first < stop):
                rest = _int(state) - _int((np.uint64(state) * inverse) >> np.uint64(32)) * buckets  # spares a division
                count += _add_bucket(features, matrix, rest - buckets if rest >= buckets else rest, total)
    return count


@kernel
def _learn_word(
    features: Features, matrix: Matrix, text: Array, start: int, stop: int, cache: WordCache, slot: int
) -> None:
    word_hash, total, length = _hash_of(text, start, stop), cache.sums[slot], stop - start
    entry = _entry_of(features, text, start, stop, _int(word_hash))
    total[:] = 0
    count = 0
    has_prefix = length >= len(_LABEL_PREFIX) and _is_at(text, start, _LABEL_PREFIX, 0, len(_LABEL_PREFIX))
    if entry >= features.words or (entry == EMPTY and has_prefix):
        count = _IS_LABEL
    else:
        if entry != EMPTY:
            _add_row(matrix, entry, total)
            count = 1
        if length == len(_END) and _is_at(text, start, _END, 0, length):
            count += _IS_END
        elif features.longest_ngram > 0:
            count += _add_character_ngrams(features, matrix, text, start, stop, total)
    cache.facts[slot, 0], cache.facts[slot, 1] = np.int32(word_hash), count


@inlined
def _is_space(byte: np.uint8) -> bool:
    return bool(byte <= 32 and (byte == 32 or 9 <= byte <= 13 or byte == 0))


@kernel
def mean_rows(
    features: Features, matrix: Matrix, text: Array, offsets: Array, cache: WordCache, ngrams: Array, means: Array
) -> None:
    """Add each text's mean to its row of `means`. That is NaN if it has no feature.

    `ngrams` is room for the hashes of the word n-grams that end at a word. The cache's last slot is for `</s>`, which
    ends every text. As in the library, a text that spells it ends there.
    """
    end_slot = len(cache.keys) - 1
    _learn_word(features, matrix, _END, 0, len(_END), cache, end_slot)
    for record in range(len(offsets) - 1):
        at, stop, total = offsets[record], offsets[record + 1], means[record]
        count, open_ngrams, has_ended = 0, 0, False
        while not has_ended:
            while at < stop and _is_space(text[at]):
                at += 1
            start, key, slot = at, np.uint64(0), end_slot
            while at < stop and not _is_space(text[at]):
                key = (key + np.uint64(text[at])) * _MIX
                key ^= key >> np.uint64(29)
                at += 1
            if start < stop:
                slot = _int((key * _MIX) >> np.uint64(32)) & (end_slot - 1)
                if cache.keys[slot] != key:
                    cache.keys[slot] = key
                    _learn_word(features, matrix, text, start, at, cache, slot)
            rows = cache.facts[slot, 1]
            if rows == _IS_LABEL:
                has_ended = slot == end_slot
                continue
            has_ended = rows >= _IS_END
            count += rows & (_IS_END - 1)
            for column in range(matrix.width):
                total[column] += cache.sums[slot, column]
            word_hash = np.uint64(np.int64(cache.facts[slot, 0]))
            for length in range(open_ngrams, 0, -1):
                ngrams[length] = ngrams[length - 1] * _NGRAM_FACTOR + word_hash
                count += _add_bucket(features, matrix, _int(ngrams[length] % np.uint64(features.buckets)), total)
            ngrams[0], open_ngrams = word_hash, min(open_ngrams + 1, features.word_ngrams - 1)
        for column in range(matrix.width):
            total[column] /= count


@kernel
def project(rows: Array, output: Array, scores: Array) -> None:
    """`rows @ output.T`, added up in one order on every machine and for every number of rows."""
    for row in range(len(rows)):
        for label in range(len(output)):
            total = 0.0
            for column in range(rows.shape[1]):
                total += np.float64(rows[row, column]) * output[label, column]
            scores[row, label] = total
