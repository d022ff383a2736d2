"""The kernel of `gopher_repetition`: how much of a text repeats its own paragraphs, lines and n-grams.

Most n-grams occur once, so only those that can repeat are looked up. For the commonest n-gram, those are the ones whose
first n - 1 tokens repeat. A repeated n-gram is compared without its spaces, so that `a bc` repeats `ab c`: there the
test is whether its first PREFIX bytes repeat.
"""

from collections.abc import Sequence

import numpy as np

from tokenmill.core.kernels import allocating_kernel, get, kernel, load64, put
from tokenmill.core.ragged import Array, Texts
from tokenmill.operators.quality.characters import (
    NEWLINE,
    count_characters,
    first_bytes,
    hash_bytes,
    mix,
    next_newline,
    stripped,
)
from tokenmill.operators.quality.counting import cleared, first_equal, slots_for
from tokenmill.operators.quality.splitters import Splitter
from tokenmill.operators.quality.words import split_tokens

PREFIX = 13
_BY_LINES = ("empty", "dup_para_frac", "dup_para_char_frac", "dup_line_frac", "dup_line_char_frac")
_FIRST_TOP = len(_BY_LINES)


def measure_repetition(texts: Texts, splitter: Splitter, longest_top: int, repeated: Sequence[int]) -> dict[str, Array]:
    """By rule: the commonest 1- to `longest_top`-gram, and the `repeated` n-grams of each size, in rising order."""
    names = [*_BY_LINES, *(f"top_{n}_gram" for n in range(1, longest_top + 1))]
    names += [f"duplicated_{n}_n_grams" for n in repeated]
    values, spaced, sizes = np.zeros((len(names), len(texts))), splitter.spaced(texts), np.array(repeated, np.int64)
    _measure(texts.values, texts.offsets, spaced.values, spaced.offsets, splitter.table(), longest_top, sizes, values)
    return dict(zip(names, values, strict=True))


@allocating_kernel
def _measure(
    data: Array, offsets: Array, spaced: Array, bounds: Array, table: Array, longest_top: int, repeated: Array,
    values: Array,
) -> None:  # fmt: skip
    room = 16 + (max(np.max(np.diff(offsets)), np.max(np.diff(bounds))) if len(offsets) > 1 else 0)
    packed, slots = np.empty(room, np.uint8), np.empty(slots_for(room), np.int32)
    starts, characters = np.empty(room, np.int32), np.empty(room, np.int32)
    places, firsts, counts = np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room, np.int32)
    tokens, hashes = np.empty(room, np.int64), np.empty(room, np.int64)
    for record in range(len(offsets) - 1):
        start, stop, row = offsets[record], offsets[record + 1], values[:, record]
        if start == stop:
            continue
        row[0] = length = count_characters(data, start, stop)
        inner_start, inner_stop = stripped(data, start, stop, table)
        row[1], row[2] = _repeated_blocks(data, inner_start, inner_stop, 2, slots, hashes, places, counts)
        row[3], row[4] = _repeated_blocks(data, start, stop, 1, slots, hashes, places, counts)
        row[2], row[4] = row[2] / length, row[4] / length
        count = split_tokens(spaced, bounds[record], bounds[record + 1], table, packed, starts, characters)
        _hash_tokens(packed, starts, count, tokens, hashes, places)
        left = count
        for n in range(1, min(longest_top, count) + 1):
            place, times, left = _commonest(n, count, left, tokens, slots, hashes, places, firsts, counts)
            row[_FIRST_TOP + n - 1] = (characters[place + n] - characters[place] + n - 1) * times / length
        _mark_prefixes(packed, starts, count, slots, hashes, counts)
        left = count
        for token in range(count):
            put(places, token, token)
        for index, n in enumerate(repeated):
            left = _can_repeat(n, count, left, starts, counts, places)
            size = _repeated_grams(n, left, packed, starts, characters, slots, hashes, places)
            row[_FIRST_TOP + longest_top + index] = size / length


@kernel
def _repeated_blocks(
    data: Array, start: int, stop: int, newlines: int, slots: Array, hashes: Array, starts: Array, stops: Array
) -> tuple[float, int]:
    """Cut at every run of so many newlines or more. Gives the share of blocks that are copies, and their characters."""
    count, at = 0, start
    while True:
        end = at = next_newline(data, at, stop)
        while at < stop and get(data, at) == NEWLINE:
            at += 1
        if end == stop or at - end >= newlines:
            starts[count], stops[count], hashes[count] = start, end, hash_bytes(data, start, end)
            count, start = count + 1, at
            if end == stop:
                break
    mask, copies, characters = cleared(slots, count), 0, 0
    for block in range(count):
        if first_equal(slots, mask, hashes, block) != block:
            copies += 1
            characters += count_characters(data, get(starts, block), get(stops, block))
    return copies / count, characters


@kernel
def _hash_tokens(packed: Array, starts: Array, count: int, tokens: Array, hashes: Array, places: Array) -> None:
    for token in range(count):
        put(tokens, token, hash_bytes(packed, get(starts, token), get(starts, token + 1)))
        put(hashes, token, 0)
        put(places, token, token)


@kernel
def _commonest(
    n: int, count: int, left: int, tokens: Array, slots: Array, hashes: Array, places: Array, firsts: Array,
    counts: Array,
) -> tuple[int, int, int]:  # fmt: skip
    """Where the commonest n-gram first is, how often it occurs, and how many n-grams repeat.

    `places[:left]` has the (n - 1)-grams that repeat, and `hashes` their hashes. It leaves those of the n-grams.
    """
    while left and get(places, left - 1) + n > count:
        left -= 1
    mask = cleared(slots, left)
    for at in range(left):
        put(hashes, at, mix(get(hashes, at), get(tokens, get(places, at) + n - 1)))
        first = first_equal(slots, mask, hashes, at)
        put(firsts, at, first)
        put(counts, at, 0)
        put(counts, first, get(counts, first) + 1)
    best, most, kept = 0, 1, 0
    for at in range(left):
        times, place = get(counts, get(firsts, at)), get(places, at)
        if times > most:
            best, most = place, times
        put(places, kept, place)
        put(hashes, kept, get(hashes, at))
        kept += times > 1
    return best, most, kept


@kernel
def _mark_prefixes(packed: Array, starts: Array, count: int, slots: Array, hashes: Array, repeats: Array) -> None:
    """`repeats[t]` becomes 1 if the PREFIX bytes from token t on are also found from another token on."""
    mask = cleared(slots, count)
    for token in range(count):
        start = get(starts, token)
        put(hashes, token, mix(mix(0, load64(packed, start)), first_bytes(packed, start + 8, PREFIX - 8)))
        first = first_equal(slots, mask, hashes, token)
        put(repeats, first, 1)
        put(repeats, token, first != token)


@kernel
def _can_repeat(n: int, count: int, left: int, starts: Array, repeats: Array, places: Array) -> int:
    """`places[:left]` has where a shorter n-gram can repeat. It leaves those where one of n tokens can."""
    while left and get(places, left - 1) + n > count:
        left -= 1
    kept = 0
    for at in range(left):
        token = get(places, at)
        put(places, kept, token)
        kept += get(repeats, token) | (get(starts, token + n) - get(starts, token) < PREFIX)
    return kept


@kernel
def _repeated_grams(
    n: int, left: int, packed: Array, starts: Array, characters: Array, slots: Array, hashes: Array, places: Array
) -> int:
    """The characters in n-grams that were seen before. After each, the scan goes on behind it."""
    mask, size, resume = cleared(slots, left), 0, 0
    for at in range(left):
        token = get(places, at)
        if token >= resume:
            put(hashes, at, hash_bytes(packed, get(starts, token), get(starts, token + n)))
            if first_equal(slots, mask, hashes, at) != at:
                size += get(characters, token + n) - get(characters, token)
                resume = token + n
    return size
