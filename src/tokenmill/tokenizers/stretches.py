"""Encoding text that is put together from stretches: what the recipe writes, and what the corpus writes.

Two rules hold for every kind of tokenizer. A special token's spelling gives its id only inside a *trusted* stretch.
And encoding in stretches leaves the text as it is: "colour.\\n" and then "Red" never become "colour.\\n Red", though
SentencePiece puts a space before every text, nor "colour.Red", though some tokenizers trim every text.
"""

from collections.abc import Iterable, Sequence
from functools import cache, partial

import numpy as np

from tokenmill.core.ragged import Array, Ragged, Texts
from tokenmill.tokenizers.base import Encode, Tokenizer
from tokenmill.tokenizers.cuts import safe_cuts
from tokenmill.tokenizers.runs import Span, TokenFinder, encode_around, encode_each_way, first_character, whole

NOTHING, SPECIAL = "", "a special token"
"""What stands before a text, if it is not a character."""

# A run is encoded as a text of its own, or with no space added, or as words that follow a space.
_ALONE, _BARE, _SPACED = range(3)


def encode_stretches(
    tokenizer: Tokenizer, texts: Texts, trusted: Iterable[Span] = (), before: Sequence[str] | None = None
) -> Ragged:
    """Each text's ids. `trusted` are rising spans, and `before` has what each text follows in its row of ids."""
    ways = (tokenizer.encode_texts, tokenizer.encode_bare, partial(_encode_spaced, tokenizer))

    def encode_runs(runs: Texts, firsts: Array) -> Ragged:
        chosen = np.full(len(runs), _ALONE)
        if tokenizer.changes_edges and (before is not None or len(runs) > len(texts)):
            preceding = np.full(len(runs), SPECIAL, object)
            preceding[firsts] = NOTHING if before is None else before
            chosen = _choose_ways(tokenizer, runs, preceding.tolist())
        return encode_around(runs, safe_cuts(tokenizer, runs), partial(_encode_cut, ways, chosen))

    return encode_around(texts, TokenFinder(tokenizer.specials).gaps(texts, trusted), encode_runs)


def spells_special(tokenizer: Tokenizer, text: str) -> bool:
    return any(token.content in text for token in tokenizer.specials)


def ending_of(tokenizer: Tokenizer, trusted: str) -> str:
    """What the text after this trusted one follows."""
    texts = Texts.of([trusted])
    gaps = TokenFinder(tokenizer.specials).gaps(texts, whole(texts))
    return SPECIAL if any(gap.stop == len(texts.values) for gap in gaps) else trusted[-1:]


def _encode_cut(encoders: Sequence[Encode], ways: Array, runs: Texts, firsts: Array) -> Ragged:
    """What follows a cut in a long run is a text of its own."""
    every = np.full(len(runs), _ALONE)
    every[firsts] = ways
    return encode_each_way(runs, every, encoders)


def _encode_spaced(tokenizer: Tokenizer, texts: Texts) -> Ragged:
    return tokenizer.encode_words(texts, np.zeros(len(texts), bool))


def _choose_ways(tokenizer: Tokenizer, runs: Texts, preceding: Sequence[str]) -> Array:
    @cache
    def trims(space: str, *, at_end: bool) -> bool:
        """Whether this character parts words inside a text, and is lost at its edge."""
        probes = Texts.of([f"a{space}" if at_end else f"{space}a", "a", f"a{space}a", "aa"])
        edged, plain, parted, joined = tokenizer.encode_bare(probes).tolist()
        return edged == plain and parted != joined

    def way(before: str, first: str) -> int:
        if before == NOTHING or (before == SPECIAL and tokenizer.space_after_special):
            return _ALONE
        lost = (before.isspace() and trims(before, at_end=True)) or (first.isspace() and trims(first, at_end=False))
        return _SPACED if lost else _BARE

    firsts = (first_character(runs[row].data) for row in range(len(runs)))
    return np.fromiter(map(way, preceding, firsts), np.int64, len(runs))
