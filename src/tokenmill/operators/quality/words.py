r"""The rules' word splitter. Its tokens are the matches of `\w+(?:[.,]\w+)*|(?<=\w)['’]\w+|\.+|-+|\S`.

"It's 3.5, no..." gives `It`, `'s`, `3.5`, `,`, `no` and `...`. The pattern is run as an automaton, with no branch for
the processor to mispredict: at each character, running totals are written where the next token would have them, and
the count of tokens moves on only if one opens there. It moves back when a dot or comma turns out to be inside a word.
Most characters are ASCII letters. So a loop goes from one other character to the next, and takes those between at once.
"""

import numpy as np

from tokenmill.core.kernels import BYTE_LANES, bytes_between, get, inlined, load64, put, store64, trailing_zeros
from tokenmill.core.ragged import Array
from tokenmill.operators.quality.characters import (
    APOSTROPHE,
    COMMA,
    DASH,
    DOT,
    KIND,
    SLASH,
    SPACE,
    WORD,
    character_at,
)

# The automaton's states say what it has just read. A suffix is a word after an apostrophe, which joins nothing on.
_OUTSIDE, _WORD, _SUFFIX, _WORD_DOT, _WORD_COMMA, _WORD_APOSTROPHE, _DOTS, _DASHES = range(8)


def _move(state: int, kind: int) -> tuple[int, int]:
    """The next state, and the change to the count of tokens."""
    if kind == WORD:
        after = {_WORD: (_WORD, 0), _WORD_DOT: (_WORD, -1), _WORD_COMMA: (_WORD, -1)}
        return (_SUFFIX, 0) if state in (_SUFFIX, _WORD_APOSTROPHE) else after.get(state, (_WORD, 1))
    if kind == DOT:
        return _WORD_DOT if state == _WORD else _DOTS, state not in (_WORD_DOT, _DOTS)
    if kind == SLASH and state not in (_WORD, _SUFFIX):  # it starts a path. The English table has no such kind
        return _WORD, 1
    if kind == DASH:
        return _DASHES, state != _DASHES
    if kind == COMMA and state == _WORD:
        return _WORD_COMMA, 1
    if kind == APOSTROPHE and state in (_WORD, _SUFFIX):
        return _WORD_APOSTROPHE, 1
    return _OUTSIDE, kind != SPACE


def _moves_on(kind: int) -> int:
    """A byte for each state: 8 times the next state, plus the change to the count, plus 1."""
    moves = (_move(state, kind) for state in range(8))
    return int.from_bytes(bytes(8 * state + change + 1 for state, change in moves), "little", signed=True)


_MOVES = np.array([_moves_on(kind) for kind in range(KIND + 1)], np.int64)
_ON_LETTERS = _moves_on(WORD)
_ON_NOTHING = int.from_bytes(bytes(8 * state + 1 for state in range(8)), "little")
_BLANK, _LOWER_A, _LOWER_Z, _UPPER_A, _UPPER_Z = b" azAZ"


@inlined
def advance(state: int, traits: int) -> tuple[int, int]:
    """The state after a character with these traits, and the change to the count of tokens. The first state is 0.

    A state is a shift and not an index, so that the next character need not wait for a load.
    """
    move = get(_MOVES, traits & KIND) >> state
    return move & 0b111000, (move & 0b11) - 1


@inlined
def pass_letters(state: int, letters: int) -> tuple[int, int]:
    """Like `advance`, for any number of letters."""
    move = (_ON_LETTERS if letters else _ON_NOTHING) >> state
    return move & 0b111000, (move & 0b11) - 1


@inlined
def other_characters(data: Array, block: int, stop: int) -> int:
    """A bit for each of the `BYTE_LANES` bytes from `block` on that starts a character other than an ASCII letter.

    There is one for `stop` too, where `character_or_end` has a space.
    """
    passed = 0
    if block + BYTE_LANES <= len(data):
        passed = bytes_between(data, block, _LOWER_A, _LOWER_Z) | bytes_between(data, block, _UPPER_A, _UPPER_Z)
        passed |= bytes_between(data, block, 0x80, 0xBF)
    else:
        for place in range(stop - block):
            passed |= (get(data, block + place) & 0xC0 == 0x80) << place
    left = stop - block
    return ~passed if left >= BYTE_LANES else ~passed & (1 << left) - 1 | 1 << left


@inlined
def character_or_end(data: Array, at: int, stop: int) -> tuple[int, int]:
    return character_at(data, at) if at < stop else (_BLANK, 1)


@inlined
def count_tokens(data: Array, at: int, stop: int, table: Array) -> int:
    state = count = 0
    for block in range(at, stop + 1, BYTE_LANES):
        others = other_characters(data, block, stop)
        while others:
            other, others = block + trailing_zeros(others), others & others - 1
            state, word_opens = pass_letters(state, other - at)
            code, size = character_or_end(data, other, stop)
            state, opens = advance(state, get(table, code))
            count, at = count + word_opens + opens, other + size
    return count


@inlined
def split_tokens(data: Array, at: int, stop: int, table: Array, packed: Array, starts: Array, characters: Array) -> int:
    """Copy the tokens into `packed`, with nothing between them, and give their count. It needs 16 bytes to spare.

    Token t is `packed[starts[t] : starts[t + 1]]`, and `characters[t]` characters come before it there.
    """
    state = count = filled = seen = 0
    for block in range(at, stop + 1, BYTE_LANES):
        others = other_characters(data, block, stop)
        while others:
            other, others = block + trailing_zeros(others), others & others - 1
            letters = other - at
            code, size = character_or_end(data, other, stop)
            if letters + size <= 16 and at + 16 <= len(data):
                store64(packed, filled, load64(data, at))
                store64(packed, filled + 8, load64(data, at + 8))
            else:
                for place in range(min(letters + size, stop - at)):
                    put(packed, filled + place, get(data, at + place))

            state, opens = pass_letters(state, letters)
            put(starts, count, filled)
            put(characters, count, seen)
            count, filled, seen = count + opens, filled + letters, seen + letters

            traits = get(table, code)
            state, opens = advance(state, traits)
            put(starts, count, filled)
            put(characters, count, seen)
            is_token = traits & KIND != SPACE
            count, filled, seen, at = count + opens, filled + size * is_token, seen + is_token, other + size
    return count
