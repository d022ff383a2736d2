"""MinHash: two texts' signatures agree in about the share of their n-grams that both have, their Jaccard similarity.

Each of 128 functions orders a text's n-grams, and the signature has 16 bits of the first one's value. A function uses
both halves of an n-gram's 64-bit hash: with 32 bits, ten million short texts would have thousands of false twins.
"""

import numpy as np

from tokenmill.core.kernels import get, inlined, kernel, put
from tokenmill.core.ragged import Array, Texts
from tokenmill.operators.duplicates.ngrams import folding_table, hash_words
from tokenmill.operators.quality.characters import hash_bytes, mix

HASHES = 128
_IN_GRAM = 0x2545F4914F6CDD1D
_SPREAD = 0x9E3779B1
_FEWEST_ROWS = 4


def _multipliers() -> Array:
    """Odd numbers from a generator that is written out, so that no library's next version can change them."""
    state, values = 1, []
    for _ in range(HASHES):
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        values.append(state >> 32 | 1)
    return np.array(values, np.uint32)


_MULTIPLIERS = _multipliers()


def signatures_of(texts: Texts, n: int) -> Array:
    """A row for each text. One of fewer than n words is a single n-gram, and so are the bytes of one with none."""
    room = int(texts.lengths.max(initial=0)) // 2 + 8
    words, ends = np.empty(room, np.int64), np.empty(room, np.int64)
    signatures, least = np.empty((len(texts), HASHES), np.uint16), np.empty(HASHES, np.uint32)
    _sign(texts.values, texts.offsets, folding_table(), n, _MULTIPLIERS, words, ends, least, signatures.reshape(-1))
    return signatures


@kernel
def _sign(
    data: Array, bounds: Array, table: Array, n: int, multipliers: Array, words: Array, grams: Array, least: Array,
    signatures: Array,
) -> None:  # fmt: skip
    for record in range(len(bounds) - 1):
        start, stop = bounds[record], bounds[record + 1]
        count = hash_words(data, start, stop, table, words, grams)
        if count:
            count = _hash_grams(words, count, min(n, count), grams)
        else:
            grams[0], count = hash_bytes(data, start, stop), 1
        for spare in range(count, count + 3):
            grams[spare] = grams[0]
        for function in range(HASHES):
            least[function] = 0xFFFFFFFF
        for at in range(0, count, 4):
            _lower(least, multipliers, get(grams, at), get(grams, at + 1), get(grams, at + 2), get(grams, at + 3))
        for function in range(HASHES):
            put(signatures, record * HASHES + function, np.uint32(get(least, function) * _SPREAD) >> 16)


@inlined
def _hash_grams(words: Array, count: int, n: int, grams: Array) -> int:
    oldest, rolling = 1, 0
    for _ in range(n - 1):
        oldest *= _IN_GRAM
    for last in range(count):
        put(words, last, mix(0, get(words, last)))
        rolling = rolling * _IN_GRAM + get(words, last)
        if last >= n - 1:
            put(grams, last - n + 1, mix(0, rolling))
            rolling -= get(words, last - n + 1) * oldest
    return count - n + 1


@inlined
def _lower(least: Array, multipliers: Array, a: int, b: int, c: int, d: int) -> None:
    """Four n-grams at a time, in a loop that compiles to vector instructions."""
    for function in range(HASHES):
        by = get(multipliers, function)
        first = min(np.uint32(by * a + (a >> 32)), np.uint32(by * b + (b >> 32)))
        second = min(np.uint32(by * c + (c >> 32)), np.uint32(by * d + (d >> 32)))
        least[function] = min(least[function], min(first, second))


def band_width(threshold: float) -> int:
    """The widest bands of which two texts at the threshold share at least one, nine times in ten."""
    found = (width for width in range(1, HASHES // 8 + 1) if (1 - threshold**width) ** (HASHES // width) <= 0.1)
    return max(_FEWEST_ROWS, *found)


def band_keys(signatures: Array, width: int) -> Array:
    """For each signature, a hash of each whole band of it."""
    keys = np.empty((len(signatures), HASHES // width), np.int64)
    _hash_bands(signatures.reshape(-1).view(np.uint8), width, keys.reshape(-1))
    return keys.view(np.uint64)


@kernel
def _hash_bands(data: Array, width: int, keys: Array) -> None:
    bands = HASHES // width
    for at in range(len(keys)):
        start = 2 * (at // bands * HASHES + at % bands * width)
        keys[at] = mix(hash_bytes(data, start, start + 2 * width), at % bands)


def similarities(ours: Array, rows: Array, theirs: Array, their_rows: Array) -> Array:
    """For each pair of a row of ours and one of theirs, the share of the functions on which they agree."""
    agreeing = np.empty(len(rows), np.int64)
    _count_agreeing(ours.reshape(-1), rows.astype(np.int64), theirs.reshape(-1), their_rows.astype(np.int64), agreeing)
    return agreeing / HASHES


@kernel
def _count_agreeing(ours: Array, rows: Array, theirs: Array, their_rows: Array, agreeing: Array) -> None:
    for pair in range(len(rows)):
        one, other, count = rows[pair] * HASHES, their_rows[pair] * HASHES, 0
        for function in range(HASHES):
            count += get(ours, one + function) == get(theirs, other + function)
        agreeing[pair] = count
