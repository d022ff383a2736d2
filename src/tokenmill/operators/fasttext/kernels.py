"""The hot loops of a fastText classifier: from texts to the mean of their features' rows.

A text's features are its known words, the character n-grams of all its words, and its n-grams of words. The rows of one
word always have the same sum, so sums are kept in a cache that a 64-bit hash of the word addresses directly. Every word
goes through that cache, so no result depends on which words were there before.

Most of the time would go to waiting for memory. So words and n-grams are listed first, while what they need is fetched,
and are added up afterwards.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from tokenmill.core.kernels import FLOAT_LANES, add_floats, get, inlined, kernel, load64, prefetch, put, trailing_zeros
from tokenmill.core.ragged import Array
from tokenmill.operators.fasttext.matrix import CENTROIDS, Matrix

EMPTY = -1
SIEVE_BYTES = 1 << 18
_WORDS_AT_ONCE = 64

_int: Callable[[Any], int] = cast(Any, np.int64)  # in numba, `int` would leave an unsigned number unsigned
_ENTRY_TAIL = 10  # after a dictionary entry's spelling: a NUL, a count and a type
_FNV_START, _FNV_PRIME = np.uint32(2166136261), np.uint32(16777619)
_NGRAM_FACTOR = 116049371
_MIX = np.uint64(0x9E3779B97F4A7C15)
_END = np.frombuffer(b"</s>", np.uint8)
_LABEL_PREFIX = np.frombuffer(b"__label__", np.uint8)
_ONES = 0x0101010101010101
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
    """For each slot, `facts` has two numbers: its word's key, and its count of rows above fastText's hash of it.

    `sums` has the sum of those rows, slot after slot. The last slot is for `</s>`.
    """

    facts: Array
    sums: Array


class Lists(NamedTuple):
    """Room for what is under way: the start, stop and key of some `words`, and the buckets of n-grams.

    The open n-grams are those that end at the last character or word. They are hashes, by length.
    """

    words: Array
    character_buckets: Array
    open_character_ngrams: Array
    word_buckets: Array
    open_word_ngrams: Array

    @classmethod
    def of(cls, features: Features) -> "Lists":
        characters, words = max(features.longest_ngram, 1), features.word_ngrams
        sizes = (3 * _WORDS_AT_ONCE, 16 * characters, characters, _WORDS_AT_ONCE * words, words)
        return cls(*(np.zeros(size, np.int64) for size in sizes))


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
def _add(totals: Array, index: int, values: Array, start: int, width: int) -> None:
    whole = width & -FLOAT_LANES
    for column in range(0, whole, FLOAT_LANES):
        add_floats(totals, index + column, values, start + column)
    for column in range(whole, width):
        totals[np.uint64(index + column)] += values[np.uint64(start + column)]


@inlined
def _add_row(matrix: Matrix, row: int, totals: Array, index: int) -> None:
    """Add a row to `totals[index:]`."""
    width, values = matrix.width, matrix.values
    if not matrix.piece_width:
        _add(totals, index, values, row * width, width)
        return
    norm = matrix.norms[matrix.norm_codes[row]] if len(matrix.norms) else np.float32(1)
    pieces = -(-width // matrix.piece_width)
    for piece in range(pieces):
        start = piece * matrix.piece_width
        own_width = min(matrix.piece_width, width - start)
        centroid = start * CENTROIDS + matrix.codes[row * pieces + piece] * own_width
        for column in range(own_width):
            totals[index + start + column] += norm * values[centroid + column]


@kernel
def decode_rows(matrix: Matrix, values: Array) -> None:
    """Add a matrix's rows to a flat array of its size."""
    for row in range(matrix.rows):
        _add_row(matrix, row, values, row * matrix.width)


@inlined
def _keep_unpruned(features: Features, buckets: Array, count: int) -> int:
    """Replace a list of buckets by the places of those that the model has kept. Gives their number."""
    table, likely, kept = features.kept_buckets, 0, 0
    for at in range(count):
        bucket = get(buckets, at)
        put(buckets, likely, bucket)
        likely += (get(features.sieve, (bucket >> 3) & (SIEVE_BYTES - 1)) >> (bucket & 7)) & 1
    for at in range(likely):
        prefetch(table, 2 * _first_slot(get(buckets, at), len(table)))
    for at in range(likely):
        bucket = get(buckets, at)
        slot = _first_slot(bucket, len(table))
        while get(table, 2 * slot) != bucket and get(table, 2 * slot) != EMPTY:
            slot = (slot + 1) & (len(table) - 1)
        put(buckets, kept, get(table, 2 * slot + 1))
        kept += get(table, 2 * slot) == bucket
    return kept


@inlined
def _add_buckets(features: Features, matrix: Matrix, buckets: Array, count: int, totals: Array, index: int) -> int:
    """Add the rows of the first so many buckets. Gives their number, without those that the model has pruned."""
    if features.is_pruned:
        count = _keep_unpruned(features, buckets, count)
    for at in range(count):
        prefetch(matrix.values, (features.words + get(buckets, at)) * matrix.width)
    for at in range(count):
        _add_row(matrix, features.words + get(buckets, at), totals, index)
    return count


@inlined
def _add_character_ngrams(
    features: Features, matrix: Matrix, text: Array, start: int, stop: int, lists: Lists, totals: Array, index: int
) -> int:
    """Those of `<word>`, but for a lone bracket. The closing one is at `stop`."""
    buckets, open_ngrams, longest = lists.character_buckets, lists.open_character_ngrams, features.longest_ngram
    inverse = np.uint64((1 << 32) // features.buckets)
    put(open_ngrams, 0, _hashed(_FNV_START, _OPEN))
    at, characters, listed, count = start, 1, 0, 0
    while at <= stop:
        first, after = _CLOSE if at == stop else np.uint8(get(text, at)), at + 1
        while after < stop and get(text, after) & 0xC0 == 0x80:
            after += 1
        characters += 1
        state = _FNV_START
        for length in range(longest):
            state, longer = _hashed(state, first), np.uint32(get(open_ngrams, length))
            put(open_ngrams, length, state)
            state = longer
        for further in range(at + 1, after):
            for length in range(longest):
                put(open_ngrams, length, _hashed(np.uint32(get(open_ngrams, length)), text[further]))
        for length in range(max(features.shortest_ngram, 1 + (at == stop)), min(characters, longest) + 1):
            value = get(open_ngrams, length - 1)
            rest = value - _int((np.uint64(value) * inverse) >> np.uint64(32)) * features.buckets  # spares a division
            put(buckets, listed, rest - features.buckets if rest >= features.buckets else rest)
            listed += 1
        at = after
        if at > stop or listed + longest > len(buckets):
            count += _add_buckets(features, matrix, buckets, listed, totals, index)
            listed = 0
    return count


@inlined
def _learn_word(
    features: Features, matrix: Matrix, text: Array, start: int, stop: int, lists: Lists, cache: WordCache, slot: int
) -> None:
    word_hash, length, index = _hash_of(text, start, stop), stop - start, slot * matrix.width
    entry = _entry_of(features, text, start, stop, _int(word_hash))
    cache.sums[index : index + matrix.width] = 0
    count = 0
    has_prefix = length >= len(_LABEL_PREFIX) and _is_at(text, start, _LABEL_PREFIX, 0, len(_LABEL_PREFIX))
    if entry >= features.words or (entry == EMPTY and has_prefix):
        count = _IS_LABEL
    else:
        if entry != EMPTY:
            _add_row(matrix, entry, cache.sums, index)
            count = 1
        if length == len(_END) and _is_at(text, start, _END, 0, length):
            count += _IS_END
        elif features.longest_ngram > 0:
            count += _add_character_ngrams(features, matrix, text, start, stop, lists, cache.sums, index)
    cache.facts[slot, 1] = (count << 32) | _int(word_hash)


@inlined
def _is_space(byte: int) -> bool:
    return bool(byte <= 32 and (byte == 32 or 9 <= byte <= 13 or byte == 0))


@inlined
def _eight_bytes(text: Array, at: int, stop: int) -> int:
    """With zeros from `stop` on."""
    if at + 8 <= stop:
        return load64(text, at)
    word = 0
    for place in range(stop - at):
        word |= get(text, at + place) << (8 * place)
    return word


@inlined
def _read_word(text: Array, at: int, stop: int) -> tuple[int, int]:
    """Where the word that starts here ends, and its key. That is never 0."""
    key = np.uint64(0)
    while True:
        word = _eight_bytes(text, at, stop)
        low_bytes = (word - 33 * _ONES) & ~word & (_ONES << 7)  # the lowest of these marks is exact
        length = trailing_zeros(low_bytes) >> 3 if low_bytes else 8
        has_ended = length < 8 and _is_space((word >> (8 * length)) & 0xFF)
        length += length < 8 and not has_ended  # a control character belongs to the word
        key = (key ^ np.uint64(word if length == 8 else word & ((1 << (8 * length)) - 1))) * _MIX
        key ^= key >> np.uint64(29)
        at += length
        if has_ended:
            return at, _int(key * _MIX) | 1


@inlined
def _slot_of(key: int, cache: WordCache) -> int:
    return (key >> 32) & (len(cache.facts) - 2)


@inlined
def _list_words(text: Array, at: int, stop: int, cache: WordCache, width: int, words: Array) -> tuple[int, int]:
    """List a text's next words. Gives their number, which is `_WORDS_AT_ONCE` but at its end, and where to go on."""
    for count in range(_WORDS_AT_ONCE):
        while at < stop and _is_space(get(text, at)):
            at += 1
        if at == stop:
            return count, at
        put(words, 3 * count, at)
        at, key = _read_word(text, at, stop)
        put(words, 3 * count + 1, at)
        put(words, 3 * count + 2, key)
        at += at < stop
        prefetch(cache.facts, 2 * _slot_of(key, cache))
        prefetch(cache.sums, width * _slot_of(key, cache))
    return _WORDS_AT_ONCE, at


@kernel
def mean_rows(
    features: Features, matrix: Matrix, text: Array, offsets: Array, cache: WordCache, lists: Lists, means: Array
) -> None:
    """Add each text's mean to the flat array `means`. That is NaN if it has no feature.

    `</s>` ends every text. As in the library, a text that spells it ends there.
    """
    end_slot, width, ngrams = len(cache.facts) - 1, matrix.width, lists.open_word_ngrams
    _learn_word(features, matrix, _END, 0, len(_END), lists, cache, end_slot)
    for record in range(len(offsets) - 1):
        at, index = offsets[record], record * width
        count, open_ngrams, has_ended = 0, 0, False
        while not has_ended:
            words, at = _list_words(text, at, offsets[record + 1], cache, width, lists.words)
            listed = 0
            for word in range(min(words + 1, _WORDS_AT_ONCE)):
                key = get(lists.words, 3 * word + 2)
                slot = _slot_of(key, cache) if word < words else end_slot
                if word < words and get(cache.facts, 2 * slot) != key:
                    put(cache.facts, 2 * slot, key)
                    start, stop = get(lists.words, 3 * word), get(lists.words, 3 * word + 1)
                    _learn_word(features, matrix, text, start, stop, lists, cache, slot)
                rows, word_hash = get(cache.facts, 2 * slot + 1) >> 32, _int(np.int32(get(cache.facts, 2 * slot + 1)))
                has_ended = word == words or rows >= _IS_END
                if rows != _IS_LABEL:
                    count += rows & (_IS_END - 1)
                    _add(means, index, cache.sums, slot * width, width)
                    for length in range(open_ngrams, 0, -1):
                        put(ngrams, length, get(ngrams, length - 1) * _NGRAM_FACTOR + word_hash)
                        put(lists.word_buckets, listed, np.uint64(get(ngrams, length)) % np.uint64(features.buckets))
                        listed += 1
                    put(ngrams, 0, word_hash)
                    open_ngrams = min(open_ngrams + 1, features.word_ngrams - 1)
                if has_ended:
                    break
            count += _add_buckets(features, matrix, lists.word_buckets, listed, means, index)
        for column in range(index, index + width):
            means[column] /= count


@kernel
def project(rows: Array, output: Array, totals: Array, scores: Array) -> None:
    """`rows @ output`, added up in one order on every machine and for any number of rows. `totals` is room for one."""
    for row in range(len(rows)):
        totals[:] = 0
        for column in range(rows.shape[1]):
            value = np.float64(rows[row, column])
            for label in range(len(totals)):
                totals[label] += value * output[column, label]
        for label in range(len(totals)):
            scores[row, label] = totals[label]
