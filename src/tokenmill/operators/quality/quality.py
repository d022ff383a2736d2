"""The kernels of `gopher_quality` and `fineweb`: counts of a text's tokens and lines, as shares."""

from collections.abc import Sequence

import numpy as np

from tokenmill.core.kernels import (
    BYTE_LANES,
    allocating_kernel,
    bytes_between,
    get,
    inlined,
    kernel,
    put,
    trailing_zeros,
)
from tokenmill.core.ragged import Array, Texts
from tokenmill.operators.quality.characters import (
    KIND,
    LETTER,
    NOT_PUNCTUATION,
    SPACE,
    TERMINAL,
    character_at,
    character_before,
    count_characters,
    first_bytes,
    hash_bytes,
    next_line,
    next_newline,
    stripped,
)
from tokenmill.operators.quality.counting import cleared, first_equal, position_of, slots_for
from tokenmill.operators.quality.splitters import Splitter
from tokenmill.operators.quality.words import (
    advance,
    character_or_end,
    count_tokens,
    other_characters,
    pass_letters,
    split_tokens,
)

STOP_WORDS = ("the", "be", "to", "of", "and", "that", "have", "with")

_GOPHER = (
    *("words", "mean_word_length", "hashes_per_token", "ellipses_per_token"),
    *("lines_with_a_bullet", "lines_with_an_ellipsis", "tokens_with_a_letter", "stop_words"),
)
_FINEWEB = ("empty", "line_punct_ratio", "short_line_ratio", "char_dup_ratio", "list_ratio")
_STOP_KEYS = np.array([int.from_bytes(word.encode(), "little") for word in STOP_WORDS])
_STOP_FACTOR = 0x1517D2453DB37475
"""It sends each of those keys to a slot of its own."""
_STOP_SLOTS = np.full(16, -1)
_STOP_SLOTS[_STOP_KEYS * _STOP_FACTOR >> 60 & 15] = _STOP_KEYS
_LONGEST_STOP_WORD = max(map(len, STOP_WORDS))
_HASH, _DOT, _DASH, _BULLET = map(ord, "#.-•")
_THREE_DOTS = int.from_bytes(b"...", "little")
_UTF8_ELLIPSIS = int.from_bytes("…".encode(), "little")


def measure_gopher(texts: Texts, splitter: Splitter, stop_words: Sequence[str] | None) -> dict[str, Array]:
    """Without `stop_words` it counts the English ones, which takes no pass of its own."""
    values, spaced, table = np.zeros((len(_GOPHER), len(texts))), splitter.spaced(texts), splitter.table()
    _gopher(texts.values, texts.offsets, spaced.values, spaced.offsets, table, values)
    if stop_words is not None:
        # French lists have `l'`, and our token for that is `l`.
        listed = Texts.of(word.rstrip("'’") or word for word in stop_words)
        _count_listed(spaced.values, spaced.offsets, table, listed.values, listed.offsets, values[-1])
    return dict(zip(_GOPHER, values, strict=True))


def measure_fineweb(texts: Texts, splitter: Splitter, short_line: int) -> dict[str, Array]:
    values, spaced = np.zeros((len(_FINEWEB), len(texts))), splitter.spaced(texts)
    _fineweb(texts.values, texts.offsets, spaced.values, spaced.offsets, splitter.table(), short_line, values)
    return dict(zip(_FINEWEB, values, strict=True))


@allocating_kernel
def _gopher(data: Array, offsets: Array, spaced: Array, bounds: Array, table: Array, values: Array) -> None:
    room = 2 + (np.max(np.diff(bounds)) if len(offsets) > 1 else 0)
    starts, totals = np.empty(room, np.int64), np.empty((3, room), np.int32)
    for record in range(len(offsets) - 1):
        start, stop, row = offsets[record], offsets[record + 1], values[:, record]
        tokens = _total_traits(
            spaced, bounds[record], bounds[record + 1], table, starts, totals[0], totals[1], totals[2]
        )
        words, characters, with_letters, stop_words = _count_words(
            spaced, tokens, starts, totals[0], totals[1], totals[2]
        )
        hashes, ellipses = _count_symbols(data, start, stop)
        lines, bullets, end_ellipses = _count_lines(data, start, stop, table)
        tokens, lines = max(tokens, 1), max(lines, 1)
        row[0], row[1], row[2], row[3] = words, characters / max(words, 1), hashes / tokens, ellipses / tokens
        row[4], row[5], row[6], row[7] = bullets / lines, end_ellipses / lines, with_letters / tokens, stop_words


@kernel
def _total_traits(
    data: Array, at: int, stop: int, table: Array, starts: Array, characters: Array, letters: Array, others: Array
) -> int:
    """The count of tokens. For each: its start, and how many characters, letters and non-punctuation come before it."""
    state = count = all_characters = all_letters = all_others = 0
    for block in range(at, stop + 1, BYTE_LANES):
        marks = other_characters(data, block, stop)
        while marks:
            mark, marks = block + trailing_zeros(marks), marks & marks - 1
            run = mark - at
            state, opens = pass_letters(state, run)
            put(starts, count, at)
            put(characters, count, all_characters)
            put(letters, count, all_letters)
            put(others, count, all_others)
            all_characters, all_letters, all_others = all_characters + run, all_letters + run, all_others + run
            count += opens

            code, size = character_or_end(data, mark, stop)
            traits = get(table, code)
            state, opens = advance(state, traits)
            put(starts, count, mark)
            put(characters, count, all_characters)
            put(letters, count, all_letters)
            put(others, count, all_others)
            all_characters += traits & KIND != SPACE
            all_letters += traits & LETTER != 0
            all_others += traits & NOT_PUNCTUATION != 0
            count, at = count + opens, mark + size
    return count


@kernel
def _count_words(
    data: Array, tokens: int, starts: Array, characters: Array, letters: Array, others: Array
) -> tuple[int, int, int, int]:
    """The tokens that are words, and their characters; the tokens with a letter; the distinct stop words."""
    words = total = with_letters = found = 0
    for token in range(tokens):
        length = get(characters, token + 1) - get(characters, token)
        is_word = get(others, token + 1) > get(others, token)
        words, total = words + is_word, total + length * is_word
        with_letters += get(letters, token + 1) > get(letters, token)
        # A token that has fewer characters than bytes gives a key with a byte beyond ASCII, and no stop word has one.
        key = first_bytes(data, get(starts, token), min(length, _LONGEST_STOP_WORD + 1))
        slot = key * _STOP_FACTOR >> 60 & 15
        found |= (key == get(_STOP_SLOTS, slot)) << slot
    distinct = 0
    for index in range(len(_STOP_SLOTS)):
        distinct += found >> index & 1
    return words, total, with_letters, distinct


@allocating_kernel
def _count_listed(data: Array, offsets: Array, table: Array, words: Array, bounds: Array, counts: Array) -> None:
    """How many different words of a list each text has as tokens."""
    room, listed = 16 + (np.max(np.diff(offsets)) if len(offsets) > 1 else 0), len(bounds) - 1
    packed, starts, characters = np.empty(room, np.uint8), np.empty(room, np.int32), np.empty(room, np.int32)
    slots, hashes = np.empty(slots_for(8 * listed), np.int32), np.empty(listed, np.int64)
    mask, last_seen_in = cleared(slots, 8 * listed), np.full(listed, -1)
    for word in range(listed):
        hashes[word] = hash_bytes(words, bounds[word], bounds[word + 1])
        first_equal(slots, mask, hashes, word)
    for record in range(len(offsets) - 1):
        counts[record] = 0
        for token in range(split_tokens(data, offsets[record], offsets[record + 1], table, packed, starts, characters)):
            word = position_of(slots, mask, hashes, hash_bytes(packed, get(starts, token), get(starts, token + 1)))
            if word >= 0:
                counts[record] += last_seen_in[word] != record
                last_seen_in[word] = record


@inlined
def _is_ellipsis(data: Array, at: int) -> bool:
    three = get(data, at) | get(data, at + 1) << 8 | get(data, at + 2) << 16
    return (three == _THREE_DOTS) | (three == _UTF8_ELLIPSIS)


@kernel
def _count_symbols(data: Array, start: int, stop: int) -> tuple[int, int]:
    """Hash signs and ellipses."""
    hashes = ellipses = 0
    for at in range(start, stop):
        hashes += get(data, at) == _HASH
    while start < stop - 2:
        if start + BYTE_LANES + 1 <= stop:  # go on to two dots, or to a byte with which `…` starts
            starts = bytes_between(data, start, _DOT, _DOT) & bytes_between(data, start + 1, _DOT, _DOT)
            starts |= bytes_between(data, start, 0xE2, 0xE2)
            if not starts:
                start += BYTE_LANES
                continue
            start += trailing_zeros(starts)
        is_ellipsis = start < stop - 2 and _is_ellipsis(data, start)
        ellipses, start = ellipses + is_ellipsis, start + 1 + 2 * is_ellipsis
    return hashes, ellipses


@kernel
def _count_lines(data: Array, at: int, stop: int, table: Array) -> tuple[int, int, int]:
    """All lines, those that start with a bullet, and those that end in an ellipsis."""
    lines = bullets = ellipses = 0
    while at < stop:
        end, following = next_line(data, at, stop, table)
        start, end = stripped(data, at, end, table)
        if start < end:
            first = character_at(data, start)[0]
            bullets += (first == _DASH) | (first == _BULLET)
            ellipses += end - start >= 3 and _is_ellipsis(data, end - 3)
        lines, at = lines + 1, following
    return lines, bullets, ellipses


@allocating_kernel
def _fineweb(
    data: Array, offsets: Array, spaced: Array, bounds: Array, table: Array, short_line: int, values: Array
) -> None:
    room = 2 + (np.max(np.diff(offsets)) if len(offsets) > 1 else 0)
    slots, hashes, lengths = np.empty(slots_for(room), np.int32), np.empty(room, np.int64), np.empty(room, np.int64)
    for record in range(len(offsets) - 1):
        at, stop, row = offsets[record], offsets[record + 1], values[:, record]
        tokens = count_tokens(spaced, bounds[record], bounds[record + 1], table)
        lines = ended = short = characters = newlines = 0
        while at < stop:
            end = next_newline(data, at, stop)
            length = count_characters(data, at, end)
            if stripped(data, at, end, table)[0] < end:
                hashes[lines], lengths[lines] = hash_bytes(data, at, end), length
                ended += get(table, character_before(data, end)[0]) & TERMINAL != 0
                lines, short = lines + 1, short + (length <= short_line)
            characters, newlines, at = characters + length, newlines + (end < stop), end + 1
        if lines:
            mask, copied = cleared(slots, lines), 0
            for line in range(lines):
                copied += lengths[line] * (first_equal(slots, mask, hashes, line) != line)
            row[0], row[1], row[2] = lines, ended / lines, short / lines
            row[3], row[4] = copied / characters, newlines / max(tokens, 1)
