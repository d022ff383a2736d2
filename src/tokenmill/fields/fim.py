"""Fill-in-the-middle: a text is cut in three, and its middle goes last, so that a model learns to fill a gap.

With the tokens P, S and M, "abcde" cut at 1 and 3 becomes `P a S de M bc`, or with the suffix first, `P S de M a bc`.
Each of the three is encoded apart, as the continuation of what came before it in the text. So no token spans a cut, and
no tokenizer puts a space at one.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field, field_validator

from tokenmill.core.errors import InputError
from tokenmill.core.frozen import Frozen
from tokenmill.core.hashing import draw, hash_texts
from tokenmill.core.ragged import Array, Ragged, Texts, offsets_of
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.runs import Span, blaming, last_character
from tokenmill.tokenizers.stretches import NOTHING, SPECIAL, encode_stretches

_Token = Annotated[str, Field(min_length=1)]
_SALTS = np.array([0x2545F4914F6CDD1D, 0x9FB21C651E98DF25, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)
_LONGEST_TOKEN = 256
"""In bytes."""


class Fim(Frozen):
    """A text field's `fim`. `tokens` go before the prefix, the suffix and the middle."""

    rate: float = Field(ge=0, le=1)
    tokens: tuple[_Token, ...]
    suffix_first: float = Field(0, ge=0, le=1)

    @field_validator("tokens")
    @classmethod
    def _three_tokens(cls, tokens: tuple[str, ...]) -> tuple[str, ...]:
        if not len(tokens) == len(set(tokens)) == 3:
            raise ValueError("give three different tokens: those for the prefix, the suffix and the middle")
        return tokens

    def ids(self, tokenizer: Tokenizer) -> list[int]:
        found = {token: tokenizer.token_id(token) for token in self.tokens}
        for token in (token for token, id in found.items() if id is None):
            raise InputError(
                f"the tokenizer has no token {token!r} for fim. Name one that it has, or add it: in `special_tokens` "
                "of a tokenizer that is trained, or in `add_tokens` of one that is given."
            )
        return [id for id in found.values() if id is not None]

    def draws(self, cells: Texts, seed: int) -> Iterator[tuple[int, bool, float, float]]:
        """Each text that is cut: its row, whether its suffix comes first, and its two cuts as rising shares of it."""
        mixed = hash_texts(cells).sum(axis=1, keepdims=True)
        chosen, order, *cuts = (draw(mixed ^ salt, seed, purpose=0) for salt in _SALTS)
        rows = np.flatnonzero(chosen < self.rate)
        first, second = np.sort(cuts, axis=0)[:, rows].tolist()
        return zip(rows.tolist(), (order[rows] < self.suffix_first).tolist(), first, second, strict=True)


class Stretch(NamedTuple):
    """Some bytes of a text."""

    start: int
    stop: int


Arrangement = list[Stretch | int]
"""A text as it is encoded: stretches of it, and ids between those."""


def cut(text: bytes, inner: Stretch, shares: Sequence[float], unbroken: re.Pattern[bytes]) -> list[int]:
    """The places that lie at these shares of the characters of a stretch, or before the `unbroken` token there."""
    characters = str(text[inner.start : inner.stop], "utf-8")
    places = [inner.start + len(characters[: int(share * (len(characters) + 1))].encode()) for share in shares]
    for number, place in enumerate(places):
        near = unbroken.finditer(text, max(inner.start, place - _LONGEST_TOKEN), place + _LONGEST_TOKEN)
        places[number] = next((token.start() for token in near if token.start() < place < token.end()), place)
    return sorted(places)


def arranged(size: int, inner: Stretch, cuts: Sequence[int], ids: Sequence[int], *, suffix_first: bool) -> Arrangement:
    """A text of so many bytes. What lies outside its `inner` stretch stays at its start and its end."""
    head, prefix, middle, suffix, tail = (
        Stretch(*ends) for ends in pairwise([0, inner.start, *cuts, inner.stop, size])
    )
    if suffix_first:
        return [head, ids[0], ids[1], suffix, ids[2], prefix, middle, tail]
    return [head, ids[0], prefix, ids[1], suffix, ids[2], middle, tail]


def broken_at(arrangement: Arrangement, places: Sequence[int]) -> Arrangement:
    """The same, with no stretch that spans one of these rising places."""
    broken: Arrangement = []
    for item in arrangement:
        if isinstance(item, int):
            broken.append(item)
        else:
            bounds = [item.start, *(place for place in places if item.start < place < item.stop), item.stop]
            broken += (Stretch(*ends) for ends in pairwise(bounds))
    return broken


def encode_arranged(
    tokenizer: Tokenizer,
    texts: Texts,
    arrangements: dict[int, Arrangement],
    trusted: Sequence[Span],
    before: Sequence[str] | None,
) -> Ragged:
    """Like `encode_stretches`, but the texts in some rows have an arrangement."""
    spans_of: dict[int, list[Stretch]] = {}
    for row, start, stop in trusted:
        spans_of.setdefault(row, []).append(Stretch(start, stop))
    specials = tuple(token.content.encode() for token in tokenizer.specials)
    stretches, tokens, own_trusted, follows = list[tuple[int, int, int]](), list[tuple[int, int, int]](), [], []
    for row, size in enumerate(texts.lengths.tolist()):
        for item in arrangements.get(row) or [Stretch(0, size)]:
            if isinstance(item, int):
                tokens.append((row, len(stretches), item))
            elif item.start < item.stop:
                spans = spans_of.get(row, ())
                clipped = ((max(one.start, item.start), min(one.stop, item.stop)) for one in spans)
                own_trusted += [(len(stretches), a - item.start, b - item.start) for a, b in clipped if a < b]
                stretches.append((row, *item))
                if not item.start:
                    follows.append(NOTHING if before is None else before[row])
                elif tokenizer.changes_edges:
                    written = (texts[row][one.start : one.stop].tobytes() for one in spans if one.stop == item.start)
                    is_special = any(text.endswith(specials) for text in written)
                    follows.append(SPECIAL if is_special else last_character(texts[row][: item.start].data))
    rows, starts, stops = np.array(stretches, np.int64).reshape(-1, 3).T
    with blaming(rows):
        pieces = Texts.from_spans(texts.values, texts.offsets[rows] + starts, stops - starts)
        encoded = encode_stretches(tokenizer, pieces, own_trusted, follows if tokenizer.changes_edges else None)
    token_rows, places, ids = np.array(tokens, np.int64).reshape(-1, 3).T
    offsets = encoded.offsets[_offsets_by_row(rows, len(texts))] + _offsets_by_row(token_rows, len(texts))
    return Ragged(np.insert(encoded.values, encoded.offsets[places], ids), offsets)


def _offsets_by_row(rows: Array, count: int) -> Array:
    return offsets_of(np.bincount(rows, minlength=count))
