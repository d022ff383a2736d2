"""What the rules know of each character, as one table, and the routines that walk over UTF-8 with it.

Letters, digits and whitespace are what this Python's `str` says they are.
"""

import unicodedata
from functools import cache

import numpy as np

from tokenmill.core.kernels import BYTE_LANES, bytes_between, get, inlined, load64, trailing_zeros
from tokenmill.core.ragged import Array

# A character's kind, for the word splitter, is in the low bits of its entry. Its traits are above them.
OTHER, WORD, SPACE, DOT, COMMA, DASH, APOSTROPHE, SLASH = range(8)
KIND_BITS = 3
KIND = (1 << KIND_BITS) - 1
LETTER, NOT_PUNCTUATION, TERMINAL, DIGIT, LINE_BREAK = (1 << bit for bit in range(KIND_BITS, 8))

NEWLINE, RETURN = b"\n\r"

# Unicode 15's Sentence_Terminal, and three Khmer signs.
_TERMINALS = (
    "21 2E 3F 589 61D-61F 6D4 700-702 7F9 837 839 83D-83E 964-965 104A-104B 1362 1367-1368 166E 1735-1736 17D4-17D6 "
    "17D9-17DA 1803 1809 1944-1945 1AA8-1AAB 1B5A-1B5B 1B5E-1B5F 1B7D-1B7E 1C3B-1C3C 1C7E-1C7F 203C-203D 2047-2049 "
    "2E2E 2E3C 2E53-2E54 3002 A4FF A60E-A60F A6F3 A6F7 A876-A877 A8CE-A8CF A92F A9C8-A9C9 AA5D-AA5F AAF0-AAF1 ABEB "
    "FE52 FE56-FE57 FF01 FF0E FF1F FF61 10A56-10A57 10F55-10F59 10F86-10F89 11047-11048 110BE-110C1 11141-11143 "
    "111C5-111C6 111CD 111DE-111DF 11238-11239 1123B-1123C 112A9 1144B-1144C 115C2-115C3 115C9-115D7 11641-11642 "
    "1173C-1173E 11944 11946 11A42-11A43 11A9B-11A9C 11C41-11C42 11EF7-11EF8 11F43-11F44 16A6E-16A6F 16AF5 "
    "16B37-16B38 16B44 16E98 1BC9F 1DA88 "
)
# With the terminals, these are what datatrove calls punctuation: controls, ASCII's signs, and a few others.
_PUNCTUATION = (
    "0-8 B-1F 21-2F 3A-40 5B-60 7B-9F AB B4 BB 2013-2014 2019 201C-201E 2026 2236 2501 25BA 3001 3008-300D 3010-3011 "
    "FF05 FF08-FF09 FF0C FF11 FF1A-FF1B FF5E"
)
_LINE_BREAKS = "A-D 1C-1E 85 2028-2029"
_JOINERS, _VARIATION_SELECTORS = "AD 200C-200D", "FE00-FE0F"
_WORD_SEPARATORS = "F0B 1361 200B"
"""Tibetan's, Ethiopic's, and the space of no width."""
_MIX_A, _MIX_B = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D


def _codes(ranges: str) -> list[int]:
    ends = [[int(end, 16) for end in one.split("-")] for one in ranges.split()]
    return [code for one in ends for code in range(one[0], one[-1] + 1)]


@cache
def character_table() -> Array:
    """Each code point's kind and traits."""
    every = np.arange(0x110000, dtype="<u4").view("<U1")
    table = np.where(np.strings.isalnum(every), WORD, OTHER).astype(np.uint8)
    table[np.strings.isspace(every)] = SPACE
    for characters, kind in (("_", WORD), (".", DOT), (",", COMMA), ("-", DASH), ("'’", APOSTROPHE)):
        table[list(map(ord, characters))] = kind
    table[table != SPACE] |= NOT_PUNCTUATION
    table[_codes(_PUNCTUATION) + _codes(_TERMINALS)] &= 0xFF ^ NOT_PUNCTUATION
    table[np.strings.isalpha(every)] |= LETTER
    table[np.strings.isdecimal(every)] |= DIGIT
    table[_codes(_TERMINALS)] |= TERMINAL
    table[_codes(_LINE_BREAKS)] |= LINE_BREAK
    return table


@cache
def table_beyond_english(signs_join: bool, in_words: str) -> Array:
    """The same for other languages, where combining marks, joiners and the signs `in_words` are part of a word.

    If `signs_join`, `E-Mail`, `--help` and `12:30` are one token each, as in spaCy. If not, a hyphen or underscore is
    a token of its own, as in jieba and indic-nlp. FineWeb-2's least shares of tokens with a letter were set with those.
    """
    table = character_table().copy()
    marks = [code for code in range(0x300, 0x20000) if unicodedata.category(chr(code))[0] == "M"]
    table[sorted({*marks, *_codes(_JOINERS)} - {*_codes(_VARIATION_SELECTORS)})] = WORD | NOT_PUNCTUATION
    table[_codes(_WORD_SEPARATORS)] = SPACE
    for signs, kind in (("-@=&+\\", WORD), (":(", COMMA), ("/", SLASH)) if signs_join else (("_", OTHER),):
        table[list(map(ord, signs))] = kind
    for code in map(ord, in_words):
        table[code] = table[code] & (0xFF ^ KIND) | WORD
    return table


@inlined
def character_at(data: Array, at: int) -> tuple[int, int]:
    """The code point that starts there, and its bytes. The text is valid UTF-8."""
    lead = get(data, at)
    if lead < 0x80:
        return lead, 1
    if lead < 0xE0:
        return (lead & 0x1F) << 6 | get(data, at + 1) & 0x3F, 2
    if lead < 0xF0:
        return (lead & 0xF) << 12 | (get(data, at + 1) & 0x3F) << 6 | get(data, at + 2) & 0x3F, 3
    high = (lead & 7) << 18 | (get(data, at + 1) & 0x3F) << 12
    return high | (get(data, at + 2) & 0x3F) << 6 | get(data, at + 3) & 0x3F, 4


@inlined
def character_before(data: Array, at: int) -> tuple[int, int]:
    at -= 1
    while get(data, at) & 0xC0 == 0x80:
        at -= 1
    return character_at(data, at)


@inlined
def count_characters(data: Array, start: int, stop: int) -> int:
    count = 0
    for at in range(start, stop):
        count += get(data, at) & 0xC0 != 0x80
    return count


@inlined
def stripped(data: Array, start: int, stop: int, table: Array) -> tuple[int, int]:
    """The range without the whitespace at its ends."""
    while start < stop:
        code, size = character_at(data, start)
        if get(table, code) & KIND != SPACE:
            break
        start += size
    while start < stop:
        code, size = character_before(data, stop)
        if get(table, code) & KIND != SPACE:
            break
        stop -= size
    return start, stop


@inlined
def _skip(data: Array, at: int, stop: int, low: int, high: int) -> int:
    """Where the next byte is that is not from `low` to `high`, or `stop`. The range may wrap around."""
    while at < stop and at + BYTE_LANES <= len(data):
        others = ~bytes_between(data, at, low, high)
        if others:
            return min(at + trailing_zeros(others), stop)
        at += BYTE_LANES
    while at < stop and get(data, at) - low & 0xFF <= high - low & 0xFF:
        at += 1
    return min(at, stop)


@inlined
def _skip_printable(data: Array, at: int, stop: int) -> int:
    return _skip(data, at, stop, 0x20, 0x7F)


@inlined
def next_newline(data: Array, at: int, stop: int) -> int:
    """Where the next line feed is, or `stop`."""
    return _skip(data, at, stop, NEWLINE + 1, NEWLINE - 1)


@inlined
def next_line(data: Array, at: int, stop: int, table: Array) -> tuple[int, int]:
    """Where the line that starts at `at` ends, and where the next one starts, as `str.splitlines` has them."""
    at = _skip_printable(data, at, stop)
    while at < stop:
        code, size = character_at(data, at)
        if get(table, code) & LINE_BREAK:
            return at, at + size + (code == RETURN and at + 1 < stop and get(data, at + 1) == NEWLINE)
        at = _skip_printable(data, at + size, stop)
    return stop, stop


@inlined
def first_bytes(data: Array, at: int, size: int) -> int:
    """Up to seven bytes, as a number."""
    if at + 8 <= len(data):
        return load64(data, at) & (1 << 8 * size) - 1
    word = 0
    for place in range(size):
        word |= get(data, at + place) << 8 * place
    return word


@inlined
def mix(state: int, word: int) -> int:
    """A 64-bit hash, after one more word."""
    state = (state ^ word) * _MIX_A
    return (state ^ state >> 32 & 0xFFFFFFFF) * _MIX_B


@inlined
def hash_bytes(data: Array, start: int, stop: int) -> int:
    state = (stop - start) * _MIX_B
    while stop - start >= 8:
        state = mix(state, load64(data, start))
        start += 8
    return mix(state, first_bytes(data, start, stop - start))
