"""Looking for a text among token ids, without decoding them.

A text can be cut into tokens in many ways, so its ids are no use. Instead each token gets two bit masks, which say how
its bytes fit the text's first 31. With those, the shift-and automaton moves a whole token at a step, and numpy runs it
from every token that could begin a match. Nearly all of those fail at the next token.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Array, Ragged, Texts
from tokenmill.tokenizers.base import Tokenizer, utf8

_WINDOW = 31
"""A state is shifted by up to so many bits, and must then fit in an int64."""
_TOKENS_AT_ONCE = 1 << 17
_PROBE = "Ab  c,\td .\r\n\n É e\u0301 ﬁ 水 \U0001f989 \x07\u200b '"
"""A tokenizer that changes any text is likely to change this one."""


class Speller:
    """A tokenizer's ids as the bytes that they stand for."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer, self._listed = tokenizer, tokenizer.spellings()
        self.tokens = Texts.from_bytes(self._listed)
        self._adds_space = self.as_spelt(" a") == b"  a"

    def as_spelt(self, text: str) -> bytes:
        """What is left of a text once it has been encoded. One that the tokenizer refuses is in no row anyway."""
        data = utf8(text)
        try:
            return b"".join(self._listed[number] for number in self.tokenizer.encode(text))
        except InputError:
            return data

    def keeps(self, text: str) -> bool:
        return self.as_spelt(text) in (text.encode(), b" " + text.encode())

    def knows(self, text: str) -> bool:
        """False if some of it becomes the unknown token, as any other unknown text does."""
        with suppress(InputError):
            return self.tokenizer.unk_id not in self.tokenizer.encode(text)
        return True

    @property
    def is_exact(self) -> bool:
        return self.keeps(_PROBE)

    def spell(self, ids: Array) -> bytes:
        """A record's text, without the start and end tokens around it."""
        listed = ids.tolist()
        start = bool(listed) and listed[0] == self.tokenizer.bos_id
        end = bool(listed) and listed[-1] == self.tokenizer.eos_id
        text = b"".join(map(self._listed.__getitem__, listed[start : len(listed) - end]))
        return text.removeprefix(b" ") if self._adds_space else text


@dataclass(frozen=True, eq=False)
class Pattern:
    """The bytes of a `text`, as one tokenizer spells it. In a state, bit j says that its first j bytes have been read.

    `begins` has the state after each token alone, and `fits` the states from which each token goes on. Any bit from
    `width` up is a match of the text's start.
    """

    speller: Speller
    text: bytes
    width: int
    begins: Array
    fits: Array
    shifts: Array

    @classmethod
    def of(cls, text: str, speller: Speller) -> Self:
        data = text.encode() if speller.keeps(text) else speller.as_spelt(text).removeprefix(b" ")
        window, tokens = data[:_WINDOW], speller.tokens
        width, lengths = len(window), tokens.lengths
        accepts = np.full(256, -1 << width, np.int64)
        for position, byte in enumerate(window):
            accepts[byte] |= 1 << position
        begins, fits = np.zeros(len(tokens), np.int64), np.full(len(tokens), -1, np.int64)
        longer = np.arange(len(tokens))
        for position in range(int(lengths.max())):
            longer = longer[lengths[longer] > position]
            accepted = accepts[tokens.values[tokens.offsets[longer] + position]]
            fits[longer] &= accepted >> min(position, width)
            begins[longer] = np.minimum(((begins[longer] | 1) & accepted) << 1, 1 << width)
        return cls(speller, data, width, begins, fits, np.minimum(lengths, width))

    def matches(self, records: Ragged) -> Iterator[tuple[int, bytes]]:
        """The number and the text of each record that holds it."""
        ends = self._ends(records.values) if self.text else np.zeros(0, np.int64)
        for number in np.unique(np.searchsorted(records.offsets, ends, "right") - 1).tolist():
            if self.text in (text := self.speller.spell(records[number])):
                yield number, text

    def _ends(self, ids: Array) -> Array:
        """The tokens in which a match of the text's start ends."""
        can_begin, ends = self.begins != 0, [np.zeros(0, np.int64)]
        for first in range(0, len(ids), _TOKENS_AT_ONCE):
            at = first + np.flatnonzero(can_begin.take(ids[first : first + _TOKENS_AT_ONCE]))
            states = self.begins.take(ids.take(at))
            while len(at):
                if (is_match := states >= 1 << self.width).any():
                    ends.append(at[is_match])
                    states[is_match] = 0
                at += 1
                following = ids.take(at, mode="clip")
                states &= self.fits.take(following)
                alive = np.flatnonzero((states != 0) & (at < len(ids)))
                at, states = at[alive], states[alive] << self.shifts.take(following[alive])
        return np.concatenate(ends)
