"""Counting the characters that a tokenizer deletes: those of which no id is left, not even the unknown one.

Each character is tried once, alone and inside a word. One that loses only some of its bytes counts too.
"""

from collections.abc import Collection
from contextlib import suppress
from weakref import WeakKeyDictionary

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.kernels import get, kernel, put, read_only, unlikely
from tokenmill.core.ragged import Array, Texts
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.kernels.pretokens import character

_BROKEN = "\ufffd"
_ASCII, _FIRST_LEAD, _CODES = 0x80, 0xC0, 1 << 21

_verdicts: WeakKeyDictionary[Tokenizer, dict[str, bool]] = WeakKeyDictionary()


def deleted_characters(tokenizer: Tokenizer, texts: Texts) -> dict[str, int]:
    """How often the texts have each character that the tokenizer deletes."""
    known, spaces = _verdicts.setdefault(tokenizer, {}), set(tokenizer.space_ids)

    def is_deleted(code: int) -> bool:
        if (letter := chr(code)) not in known:
            known[letter] = _deletes(tokenizer, letter, spaces)
        return known[letter]

    suspects = np.array([is_deleted(byte) if byte < _ASCII else byte >= _FIRST_LEAD for byte in range(256)], np.uint8)
    counts = np.zeros(_CODES, np.int64)
    highest = _count(read_only(texts.values, np.uint8), suspects, counts)
    return {chr(code): int(counts[code]) for code in np.flatnonzero(counts[: highest + 1]).tolist() if is_deleted(code)}


def _deletes(tokenizer: Tokenizer, letter: str, spaces: Collection[int]) -> bool:
    with suppress(InputError):  # one that refuses a character loses none
        if set(alone := tokenizer.encode(letter)).issubset(spaces):
            return tokenizer.decode(tokenizer.encode(f"a{letter}a")) == tokenizer.decode(tokenizer.encode("aa"))
        return letter != _BROKEN and _BROKEN in tokenizer.decode(alone)
    return False


@kernel
def _count(data: Array, suspects: Array, counts: Array) -> int:
    """Count the characters whose first byte is a suspect. Returns the highest."""
    highest = 0
    for at in range(len(data)):
        if unlikely(get(suspects, get(data, at))):
            code = character(data, at, len(data))[0]
            put(counts, code, get(counts, code) + 1)
            highest = max(highest, code)
    return highest
