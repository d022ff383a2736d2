"""The kernel of `gopher_repetition`: how much of a text repeats its own paragraphs, lines and n-grams.

Most n-grams occur once, so only those that can repeat are looked up. For the commonest n-gram, those are the ones whose
first n - 1 tokens repeat. A repeated n-gram is compared without its spaces, so that `a bc` repeats `ab c`: there the
test is whether its first 12 bytes repeat, and then its first 24.
"""

from collections.abc import Sequence

import numpy as np

from tokenmill.core.kernels import allocating_kernel, get, kernel, load64, put
from tokenmill.core.ragged import Array, Texts
from tokenmill.operators.quality.characters import (
    NEWLINE,
    count_characters,
    hash_bytes,
    mix,
    next_newline,
    stripped,
)
from tokenmill.operators.quality.counting import cleared, first_equal, slots_for
from tokenmill.operators.quality.splitters import Splitter
from tokenmill.operators.quality.words import split_tokens

_PREFIXES = (12, 24)
"""The first is at most 16, and so is the step to the next."""
_NO_LIMIT = (1 << 31) - 1
_SIEVE = 4
"""Bytes in the room of a slot."""
_ODD = 0x5851F42D4C957F2D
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
    room = 32 + (max(np.max(np.diff(offsets)), np.max(np.diff(bounds))) if len(offsets) > 1 else 0)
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
        _bound_repeats(packed, starts, count, slots.view(np.uint8), hashes, places, counts)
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
        start, size = get(starts, token), get(starts, token + 1) - get(starts, token)
        if size <= 16:  # with no branch on the size
            last = load64(packed, start + max(size - 8, 0)) << 8 * max(8 - size, 0)
            put(tokens, token, mix((load64(packed, start) * (size > 8) + size) * _ODD, last))
        else:
            put(tokens, token, hash_bytes(packed, start, start + size))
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
def _bound_repeats(
    packed: Array, starts: Array, count: int, seen: Array, hashes: Array, places: Array, limits: Array
) -> None:
    """`limits[t]` becomes a number of bytes from token t on that is found from no other token on.

    It is the first of _PREFIXES whose hash is alone in `seen`. Where hashes meet by chance, that only costs a look-up.
    """
    left, mask = count, _SIEVE * slots_for(count) - 1
    for token in range(count):
        put(places, token, token)
        put(hashes, token, 0)
    for prefix in _PREFIXES:
        for slot in range(mask + 1):
            put(seen, slot, 0)
        for at in range(left):
            end = get(starts, get(places, at)) + prefix
            put(hashes, at, mix(get(hashes, at) + load64(packed, end - 8) * _ODD, load64(packed, end - _PREFIXES[0])))
            slot = get(hashes, at) >> 32 & mask
            put(seen, slot, get(seen, slot) << 1 | 1)
        kept = 0
        for at in range(left):
            token, found = get(places, at), get(hashes, at)
            put(limits, token, prefix)
            put(places, kept, token)
            put(hashes, kept, found)
            kept += get(seen, found >> 32 & mask) > 1
        left = kept
    for at in range(left):
        put(limits, get(places, at), _NO_LIMIT)


@kernel
def _can_repeat(n: int, count: int, left: int, starts: Array, limits: Array, places: Array) -> int:
    """`places[:left]` has where a shorter n-gram can repeat. It leaves those where one of n tokens can."""
    while left and get(places, left - 1) + n > count:
        left -= 1
    kept = 0
    for at in range(left):
        token = get(places, at)
        put(places, kept, token)
        kept += get(starts, token + n) - get(starts, token) < get(limits, token)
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
