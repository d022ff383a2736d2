"""The quickest way for conversations of plain texts, which are most: all that is known of one follows from its roles.

A *stencil* is the rendering of a probe with its texts cut out, and the places of its turns and special tokens in what
is left. Each conversation is still rendered. If that gives exactly the stencil filled with its texts, then those places
have only moved by the lengths of the texts before them.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Self

import msgspec

from tokenmill.fields.chat.marks import Marked
from tokenmill.fields.chat.turns import Turn
from tokenmill.tokenizers.base import AddedToken
from tokenmill.tokenizers.runs import TokenFinder

Spot = tuple[int, int]
"""A place in a stencil: how many texts come before it, and how many bytes of the template's own."""


class Filled(msgspec.Struct, gc=False):
    """A rendering, the start and stop of each turn in bytes, and their rows of counts.

    If it is known, `gaps` has the start, stop and id of each special token. All these lists are flat.
    """

    text: bytes
    bounds: list[int]
    counts: list[int]
    gaps: list[int] | None = None


@dataclass(frozen=True)
class Stencil:
    """`pattern` has a `%b` for each text. `gaps` has each special token's start, stop and id, all as spots."""

    pattern: bytes
    bounds: list[Spot]
    counts: list[int]
    gaps: list[Spot]

    @classmethod
    def of(cls, probe: Marked, turns: list[Turn], counts: list[int], specials: Sequence[AddedToken]) -> Self | None:
        """None if a turn starts or ends inside a text, or if a text and its neighbour could spell a token together."""
        cuts = [0, *(at for place in probe.places for at in (place.start, place.stop)), len(probe.text)]
        starts, pieces = cuts[::2], [probe.text[start:stop] for start, stop in list(pairwise(cuts))[::2]]
        encoded = [piece.encode() for piece in pieces]
        before, bounds = [0, *accumulate(map(len, encoded))], []
        for at in (at for turn in turns for at in (turn.start, turn.stop)):
            if at - starts[number := bisect_right(starts, at) - 1] > len(pieces[number]):
                return None
            bounds.append((number, before[number] + len(pieces[number][: at - starts[number]].encode())))
        if any(_may_straddle(token.content, pieces) for token in specials):
            return None
        ids, finder = {token.content.encode(): token.id for token in specials}, TokenFinder(specials).pattern
        gaps = [
            spot
            for number, piece in enumerate(encoded)
            for found in finder.finditer(piece)
            for spot in (*((number, before[number] + at) for at in found.span()), (0, ids[found[0]]))
        ]
        return cls(b"%b".join(piece.replace(b"%", b"%%") for piece in encoded), bounds, counts, gaps)

    def filled(self, rendering: str, texts: list[str]) -> Filled | None:
        """The texts must spell no special token. A template may trim them."""
        cores = tuple([text.strip().encode() for text in texts])
        if not all(cores) or (text := self.pattern % cores) != rendering.encode(errors="surrogatepass"):
            return None
        moved = [0, *accumulate(map(len, cores))]
        gaps = [at + moved[number] for number, at in self.gaps]
        return Filled(text, [at + moved[number] for number, at in self.bounds], self.counts, gaps)


def _may_straddle(token: str, pieces: list[str]) -> bool:
    """Whether a token could lie partly in a text, and partly in one of the pieces around the texts."""
    cuts = range(1, len(token))
    heads, tails = tuple(token[:at] for at in cuts), tuple(token[at:] for at in cuts)
    return (
        any(piece.endswith(heads) for piece in set(pieces[:-1]))
        or any(piece.startswith(tails) for piece in set(pieces[1:]))
        or any(piece in token for piece in set(pieces[1:-1]) - {token})
    )
