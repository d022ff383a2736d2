r"""The rules' word splitter. Its tokens are the matches of `\w+(?:[.,]\w+)*|(?<=\w)['’]\w+|\.+|-+|\S`.

"It's 3.5, no..." gives `It`, `'s`, `3.5`, `,`, `no` and `...`. The pattern is run as an automaton, with no branch for
the processor to mispredict: at each character, running totals are written where the next token would have them, and
the count of tokens moves on only if one opens there. It moves back when a dot or comma turns out to be inside a word.
"""

from itertools import product

import numpy as np

from tokenmill.kernels import get, inlined, put
from tokenmill.operators.rules.characters import (
    APOSTROPHE,
    COMMA,
    DASH,
    DOT,
    KIND,
    KIND_BITS,
    SPACE,
    WORD,
    character_at,
)
from tokenmill.ragged import Array

# The automaton's states say what it has just read. A suffix is a word after an apostrophe, which joins nothing on.
_OUTSIDE, _WORD, _SUFFIX, _WORD_DOT, _WORD_COMMA, _WORD_APOSTROPHE, _DOTS, _DASHES = range(8)


def _move(state: int, kind: int) -> tuple[int, int]:
    """The next state, and the change to the count of tokens."""
    if kind == WORD:
        after = {_WORD: (_WORD, 0), _WORD_DOT: (_WORD, -1), _WORD_COMMA: (_WORD, -1)}
        return (_SUFFIX, 0) if state in (_SUFFIX, _WORD_APOSTROPHE) else after.get(state, (_WORD, 1))
    if kind == DOT:
        return _WORD_DOT if state == _WORD else _DOTS, state not in (_WORD_DOT, _DOTS)
    if kind == DASH:
        return _DASHES, state != _DASHES
    if kind == COMMA and state == _WORD:
        return _WORD_COMMA, 1
    if kind == APOSTROPHE and state in (_WORD, _SUFFIX):
        return _WORD_APOSTROPHE, 1
    return _OUTSIDE, kind != SPACE


_MOVES = [_move(state, kind) for state, kind in product(range(8), range(KIND + 1))]
_NEXT = np.array([state << KIND_BITS for state, _ in _MOVES], np.int8)
_OPENS = np.array([change for _, change in _MOVES], np.int8)


@inlined
def advance(state: int, traits: int) -> tuple[int, int]:
    """The state after a character with these traits, and the change to the count of tokens. The first state is 0."""
    move = state + (traits & KIND)
    return get(_NEXT, move), get(_OPENS, move)


@inlined
def count_tokens(data: Array, at: int, stop: int, table: Array) -> int:
    state = count = 0
    while at < stop:
        code, size = character_at(data, at)
        state, opens = advance(state, get(table, code))
        count += opens
        at += size
    return count


@inlined
def split_tokens(data: Array, at: int, stop: int, table: Array, packed: Array, starts: Array, characters: Array) -> int:
    """Copy the tokens into `packed`, with nothing between them, and give their count.

    Token t is `packed[starts[t] : starts[t + 1]]`, and `characters[t]` characters come before it there.
    """
    state = count = filled = seen = 0
    while at < stop:
        code, size = character_at(data, at)
        traits = get(table, code)
        state, opens = advance(state, traits)
        put(starts, count, filled)
        put(characters, count, seen)
        put(packed, filled, get(data, at))
        if size > 1:
            for place in range(1, size):
                put(packed, filled + place, get(data, at + place))
        is_token = traits & KIND != SPACE
        count, filled, seen = count + opens, filled + size * is_token, seen + is_token
        at += size
    put(starts, count, filled)
    put(characters, count, seen)
    return count
