"""The kernels of `span_dedup`. A *window* is n words in a row.

Words lie between white space, and each Han or kana character is one. A window's *anchor* is the least hash of its runs
of n/2 words, so equal windows have equal anchors wherever they stand. Neighbouring windows mostly share theirs, and
those that do make a *stretch*, of about n/4 windows.

A text's words are hashed into running sums, from which the hash of any run of them takes one subtraction.
"""

from functools import cache

import numpy as np

from tokenmill.core.kernels import get, inlined, kernel, put, read_only
from tokenmill.core.ragged import Array, Ragged, Texts
from tokenmill.operators.duplicates.ngrams import ALONE, GAP, hash_words
from tokenmill.operators.quality.characters import character_at, mix

STRETCH_WIDTH = 3
"""A stretch is its anchor, a hash of all its words, and its first word << 32 | its count of windows."""
_HAN_AND_KANA = ((0x3040, 0x3100), (0x3400, 0xA000), (0xF900, 0xFB00), (0x20000, 0x40000))
_IN_RUN, _IN_STRETCH = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D
_NEWLINE = 10


@cache
def _characters() -> Array:
    """The table for `hash_words`. It folds nothing."""
    codes = np.arange(0x110000, dtype="<i4")
    table = np.where(np.strings.isspace(codes.view("<U1")), GAP, codes + 1).astype(np.int32)
    for start, stop in _HAN_AND_KANA:
        table[start:stop] += ALONE
    return table


def _for_kernel(texts: Texts) -> tuple[Array, Array, Array, Array, Array]:
    """The texts, the table, and two arrays with room for the words of any one text."""
    words, spare = np.empty((2, int(texts.lengths.max(initial=0)) // 2 + 3), np.int64)
    return read_only(texts.values, np.uint8), read_only(texts.offsets, np.int64), _characters(), words, spare


def _powers(*exponents: int) -> Array:
    return np.array([pow(_IN_RUN, exponent, 1 << 64) for exponent in exponents], np.uint64).view(np.int64)


def stretches_of(texts: Texts, n: int) -> Ragged:
    """Each text's stretches, of STRETCH_WIDTH uint64 each. Every window is in one of them."""
    half, offsets = (n + 1) // 2, np.zeros(len(texts) + 1, np.int64)
    room = 2 * STRETCH_WIDTH * len(texts.values) // n
    while True:  # if that is too little room, a second time
        found = np.empty(room, np.int64)
        _find_stretches(*_for_kernel(texts), n, half, _powers(n, half), found, offsets)
        if offsets[-1] <= room:
            return Ragged(found[: offsets[-1]].view(np.uint64), offsets)
        room = offsets[-1]


def hash_windows(texts: Texts, spans: Array, n: int) -> Array:
    """The hashes of some windows. Each span is a text, a first window and a count. They come in the texts' order."""
    hashes = np.empty(spans[:, 2].sum(), np.int64)
    _hash_windows(*_for_kernel(texts), n, _powers(n)[0], spans, hashes)
    return hashes.view(np.uint64)


def without_words(texts: Texts, spans: Array, passed: Array) -> Texts:
    """The texts without some spans. Each is a text, a first word and a stop. They are in order, and do not touch.

    `passed` has the number of each text's first word, and is moved past its last: a record's fields count as one.
    Of the white space before a span and after it, that with more line breaks stays.
    """
    values, offsets = np.empty(len(texts.values), np.uint8), np.zeros(len(texts) + 1, np.int64)
    _cut(*_for_kernel(texts), spans, passed, values, offsets)
    return Texts(values[: offsets[-1]], offsets)


@inlined
def _sum_words(data: Array, start: int, stop: int, table: Array, sums: Array, spare: Array) -> int:
    """The count of a text's words. `sums[i]` becomes the hash of the first i."""
    count, total = hash_words(data, start, stop, table, sums, spare), 0
    for word in range(count + 1):
        value = get(sums, word)
        put(sums, word, total)
        total = total * _IN_RUN + mix(0, value)
    return count


@inlined
def _hash_of(sums: Array, first: int, count: int, power: int) -> int:
    return get(sums, first + count) - get(sums, first) * power


@kernel
def _find_stretches(
    data: Array, bounds: Array, table: Array, sums: Array, halves: Array, n: int, half: int, powers: Array,
    found: Array, offsets: Array,
) -> None:  # fmt: skip
    used, reach = 0, n - half
    for text in range(len(bounds) - 1):
        words = _sum_words(data, bounds[text], bounds[text + 1], table, sums, halves)
        for first in range(words - half + 1):
            put(halves, first, _hash_of(sums, first, half, powers[1]))
        window = 0
        while window + n <= words:
            first, whole = window, 0
            anchor, place = get(halves, window), window
            for other in range(window + 1, window + reach + 1):
                place = other if get(halves, other) <= anchor else place
                anchor = min(anchor, get(halves, other))
            while window <= place and window + n <= words and get(halves, window + reach) >= anchor:
                place = window + reach if get(halves, window + reach) == anchor else place
                whole = whole * _IN_STRETCH + _hash_of(sums, window, n, powers[0])
                window += 1
            if used + STRETCH_WIDTH <= len(found):
                found[used], found[used + 1], found[used + 2] = mix(0, anchor), whole, first << 32 | window - first
            used += STRETCH_WIDTH
        offsets[text + 1] = used


@kernel
def _hash_windows(
    data: Array, bounds: Array, table: Array, sums: Array, spare: Array, n: int, power: int, spans: Array, hashes: Array
) -> None:
    used = 0
    for span in range(len(spans)):
        text, first = spans[span, 0], spans[span, 1]
        if span == 0 or text != spans[span - 1, 0]:
            _sum_words(data, bounds[text], bounds[text + 1], table, sums, spare)
        for window in range(first, first + spans[span, 2]):
            put(hashes, used, mix(0, _hash_of(sums, window, n, power)))
            used += 1


@inlined
def _gap_at(data: Array, at: int, stop: int, table: Array) -> tuple[int, int]:
    """Where the white space from here on ends, and a weight: 0 if there is none, and more for each line break."""
    weight = 0
    while at < stop:
        code, size = character_at(data, at)
        if get(table, code) != GAP:
            break
        at, weight = at + size, max(weight, 1) + (code == _NEWLINE)
    return at, weight


@inlined
def _copy(data: Array, start: int, stop: int, values: Array, used: int) -> int:
    for at in range(stop - start):
        put(values, used + at, get(data, start + at))
    return used + stop - start


@kernel
def _cut(
    data: Array, bounds: Array, table: Array, spare: Array, ends: Array, spans: Array, passed: Array, values: Array,
    offsets: Array,
) -> None:  # fmt: skip
    used = span = 0
    for text in range(len(bounds) - 1):
        at, end = bounds[text], bounds[text + 1]
        words = hash_words(data, at, end, table, spare, ends) if span < len(spans) and spans[span, 0] == text else 0
        while span < len(spans) and spans[span, 0] == text:
            first, stop = max(spans[span, 1] - passed[text], 0), min(spans[span, 2] - passed[text], words)
            span += 1
            if first >= stop:
                continue
            before, after = ends[first - 1] if first else at, ends[stop - 1]
            first_byte, weight_before = _gap_at(data, before, end, table)
            next_word, weight_after = _gap_at(data, after, end, table)
            if first == 0:
                at = next_word
            elif stop < words and weight_before > weight_after:
                used, at = _copy(data, at, first_byte, values, used), next_word
            else:
                used, at = _copy(data, at, before, values, used), after
        offsets[text + 1] = used = _copy(data, at, end, values, used)
        passed[text] += words
