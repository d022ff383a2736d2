"""MinHash: what is kept of a text, to tell the share of their n-grams that two texts have, their Jaccard similarity.

A *signature* finds the pairs that may be alike. Each of 128 functions orders a text's n-grams, and the signature has 16
bits of the first one's value. A function uses both halves of an n-gram's 64-bit hash: with 32 bits, ten million short
texts would have thousands of false twins.

A *sketch* then measures such a pair, since a signature is too rough for that: among many pairs, some would always look
a tenth more alike than they are. The n-grams are dealt to 512 bins, and the sketch has 7 bits of each bin's least. Two
sketches agree in about that share of the bins which either fills.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tokenmill.core.kernels import get, inlined, kernel, put
from tokenmill.core.ragged import Array, Ragged, Texts
from tokenmill.operators.duplicates.ngrams import ALONE, GAP, folding_table, hash_words
from tokenmill.operators.quality.characters import character_at, hash_bytes, mix

HASHES, BINS = 128, 512
FEWEST_WORDS = 32
"""In a shorter text one sign or accent can be the whole point, so it is like another only if they are equal."""
_SHORT_SIGNATURE = 8
_MARK_BITS, _MARKS = 7, 127
_NO_GRAM = 1 << 62
_SPACE = -1
_IN_GRAM = 0x2545F4914F6CDD1D
_SPREAD = 0x9E3779B1
_FEWEST_ROWS = 4
_MOST_COMPARED = 128
"""Of the kept records that have one band. More have it only if it comes from boilerplate, and then others tell."""


def _multipliers() -> Array:
    """Odd numbers from a generator that is written out, so that no library's next version can change them."""
    state, values = 1, []
    for _ in range(HASHES):
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        values.append(state >> 32 | 1)
    return np.array(values, np.uint32)


_MULTIPLIERS = _multipliers()


class Signed(NamedTuple):
    """For each text, its signature, and its sketch as `bin << 7 | mark` for each bin that it fills."""

    signatures: Array
    sketches: Ragged


def sign(texts: Texts, n: int) -> Signed:
    """A short text is a single n-gram."""
    return _signed(texts, n)[0]


def sign_compactly(texts: Texts, n: int) -> tuple[Ragged, Ragged]:
    """The same, with only the start of a short text's signature. That is enough to tell whether two are equal."""
    (signatures, sketches), is_short = _signed(texts, n)
    lengths = np.where(is_short, _SHORT_SIGNATURE, HASHES)
    return Ragged.from_spans(signatures.reshape(-1), np.arange(len(texts)) * HASHES, lengths), sketches


def _signed(texts: Texts, n: int) -> tuple[Signed, Array]:
    most_words = texts.lengths // 2 + 1
    words, grams = np.empty((2, int(most_words.max(initial=0)) + 8), np.int64)
    signatures, filled = np.empty((len(texts), HASHES), np.uint16), np.zeros(len(texts) + 1, np.int64)
    sketches = np.empty(int(np.minimum(most_words, BINS).sum()) + 1, np.uint16)
    tables = folding_table(), _lower_case_table(), _MULTIPLIERS
    scratch = words, grams, np.empty(HASHES, np.uint32), np.empty(BINS, np.int64)
    is_short = np.empty(len(texts), bool)
    _sign(texts.values, texts.offsets, n, *tables, *scratch, signatures.reshape(-1), sketches, filled, is_short)
    return Signed(signatures, Ragged(sketches[: filled[-1]], filled)), is_short


@cache
def _lower_case_table() -> Array:
    table = np.arange(0x110000, dtype="<i4")
    table[:0x20000] = [ord(chr(code).lower()[0]) for code in range(0x20000)]
    table[np.strings.isspace(table.view("<U1"))] = _SPACE
    return table


@kernel
def _sign(
    data: Array, bounds: Array, n: int, folded: Array, lower_case: Array, multipliers: Array, words: Array,
    grams: Array, least: Array, bins: Array, signatures: Array, sketches: Array, filled: Array, is_short: Array,
) -> None:  # fmt: skip
    for record in range(len(bounds) - 1):
        start, stop = bounds[record], bounds[record + 1]
        count = hash_words(data, start, stop, folded, words, grams)
        is_short[record] = count < FEWEST_WORDS
        if count >= FEWEST_WORDS:
            count = _hash_grams(words, count, min(n, count), grams)
        else:
            grams[0], count = _hash_whole(data, start, stop, folded, lower_case), 1
        filled[record + 1] = _sketch(grams, count, bins, sketches, filled[record])
        for spare in range(count, count + 3):
            grams[spare] = grams[0]
        for function in range(HASHES):
            least[function] = 0xFFFFFFFF
        for at in range(0, count, 4):
            _lower(least, multipliers, get(grams, at), get(grams, at + 1), get(grams, at + 2), get(grams, at + 3))
        for function in range(HASHES):
            put(signatures, record * HASHES + function, np.uint32(get(least, function) * _SPREAD) >> 16)


@inlined
def _hash_whole(data: Array, at: int, stop: int, folded: Array, lower_case: Array) -> int:
    """It ignores case, and all white space but the fact that there is some between two words."""
    state, follows_word, follows_space = 1, False, False
    while at < stop:
        code, size = character_at(data, at)
        at += size
        if get(lower_case, code) == _SPACE:
            follows_space = True
            continue
        is_in_word = GAP < get(folded, code) < ALONE
        if follows_word and follows_space and is_in_word:
            state = mix(state, _SPACE)
        state, follows_word, follows_space = mix(state, get(lower_case, code)), is_in_word, False
    return state


@inlined
def _sketch(grams: Array, count: int, bins: Array, sketches: Array, filled: int) -> int:
    """It appends to the `filled` entries of `sketches`, and gives their new count. No mark is 0."""
    if count == 1:  # which spares each short text two rounds of the bins
        sketches[filled] = (grams[0] >> 55 & BINS - 1) << _MARK_BITS | max(grams[0] >> 23 & _MARKS, 1)
        return filled + 1
    for number in range(BINS):
        put(bins, number, _NO_GRAM)
    for at in range(count):
        number = get(grams, at) >> 55 & BINS - 1
        put(bins, number, min(get(bins, number), get(grams, at) >> 23 & 0xFFFFFFFF))
    for number in range(BINS):
        put(sketches, filled, number << _MARK_BITS | max(get(bins, number) & _MARKS, 1))
        filled += get(bins, number) != _NO_GRAM
    return filled


def spread_sketches(sketches: Ragged) -> Array:
    """A row of BINS marks for each, with 0 in its empty bins."""
    spread = np.zeros((len(sketches), BINS), np.uint8)
    _spread(sketches.values, sketches.offsets, spread.reshape(-1))
    return spread


@kernel
def _spread(entries: Array, bounds: Array, spread: Array) -> None:
    for record in range(len(bounds) - 1):
        for at in range(bounds[record], bounds[record + 1]):
            put(spread, record * BINS + (get(entries, at) >> _MARK_BITS), get(entries, at) & _MARKS)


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


def band_keys(signatures: Array | Ragged, width: int) -> Array:
    """For each signature, a hash of each whole band of it. One that was cut short stands for each of its bands."""
    if not isinstance(signatures, Ragged):
        signatures = Ragged(signatures.reshape(-1), np.arange(len(signatures) + 1) * HASHES)
    keys = np.empty((len(signatures), HASHES // width), np.int64)
    _hash_bands(signatures.values.view(np.uint8), signatures.offsets, width, keys.reshape(-1))
    return keys.view(np.uint64)


@kernel
def _hash_bands(data: Array, bounds: Array, width: int, keys: Array) -> None:
    bands = HASHES // width
    for record in range(len(bounds) - 1):
        first, stop = 2 * bounds[record], 2 * bounds[record + 1]
        size, step = (2 * width, 2 * width) if stop - first == 2 * HASHES else (stop - first, 0)
        for band in range(bands):
            start = first + band * step
            put(keys, record * bands + band, mix(hash_bytes(data, start, start + size), band))


def find_keepers(
    bands: Array,
    sketches: Array,
    threshold: float,
    settled: int = 0,
    *,
    order: Array | None = None,
    classes: Array | None = None,
) -> tuple[Array, Array]:
    """Goes through some records in `order`, and keeps each that is like no kept one with which it shares a band.

    For each in that order, it gives its keeper, which is the place of the kept record most like it or else -1, and
    their similarity. If the first so many are `settled`, those are kept, and the others are compared with them alone.
    Records of different `classes` share no band. The sketches are read where they lie, which may be on a disk.
    """
    order = np.arange(len(bands)) if order is None else order
    shape = bands.shape[1], len(order)
    numbers = np.empty(shape, np.int32)
    for band, of_band in enumerate(numbers):
        keys = bands[:, band][order]
        of_band[:] = np.unique(keys if classes is None else keys ^ classes, return_inverse=True)[1]
    last, before = np.full((len(numbers), numbers.max(initial=0) + 1), -1, np.int32), np.empty(shape, np.int32)
    (keepers, compared_with), similarities = np.full((2, len(order)), -1), np.zeros(len(order))
    # A kernel is quick only on plain bytes, so it is given all of them from the first sketch to the last.
    stride = sketches.strides[0]
    marks = as_strided(sketches, ((len(sketches) - 1) * stride + BINS if len(sketches) else 0,), (1,))
    _find_keepers(
        numbers, marks, order * stride, threshold, settled, last, before, compared_with, keepers, similarities
    )
    return keepers, similarities


@kernel
def _find_keepers(
    numbers: Array, marks: Array, starts: Array, threshold: float, settled: int, last: Array, before: Array,
    compared_with: Array, keepers: Array, similarities: Array,
) -> None:  # fmt: skip
    """The kept records that have one number in a band are a list: the `last`, and the one `before` each."""
    for record in range(len(keepers)):
        for band in range(len(numbers)):
            other, compared = last[band, numbers[band, record]], 0
            while record >= settled and other >= 0 and compared < _MOST_COMPARED:
                if compared_with[other] != record:
                    compared_with[other], similarity = record, _similarity(marks, starts[record], starts[other])
                    if similarity >= threshold and similarity > similarities[record]:
                        keepers[record], similarities[record] = other, similarity
                other, compared = before[band, other], compared + 1
        if keepers[record] < 0 and (record < settled or settled == 0):
            for band in range(len(numbers)):
                before[band, record], last[band, numbers[band, record]] = last[band, numbers[band, record]], record


@inlined
def _similarity(marks: Array, one: int, other: int) -> float:
    equal = empty = 0
    for number in range(BINS):
        ours, theirs = get(marks, one + number), get(marks, other + number)
        equal += ours == theirs
        empty += ours | theirs == 0
    return (equal - empty) / (BINS - empty)
