"""Text and text pairs: cut to a budget, and framed by special tokens.

With a head of [101], a tail of [102] and max_length 5, the ids 1 2 3 4 become 101 1 2 3 102.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, Ragged
from tokenmill.fields.segments import Segment
from tokenmill.fields.truncation import fit_pair


class Frame(Frozen):
    """A text field's settings in ids: `head a tail`, or `head a middle b tail` for a pair."""

    head: tuple[int, ...] = ()
    middle: tuple[int, ...] = ()
    tail: tuple[int, ...] = ()
    second_segment: int = 1
    max_length: int | None = None
    keep: Literal["start", "end"] = "start"

    @property
    def added(self) -> int:
        return len(self.head) + len(self.middle) + len(self.tail)

    def kept(self, lengths: Sequence[Array]) -> Sequence[Array]:
        """How many tokens stay, of one text or of each of two."""
        if self.max_length is None:
            return lengths
        budget = max(self.max_length - self.added, 0)
        return [np.minimum(lengths[0], budget)] if len(lengths) == 1 else fit_pair(lengths[0], lengths[1], budget)

    def segments(self, texts: Sequence[Ragged], rows: Array) -> list[Segment]:
        """The framed sequences of some records, marked with their segment ids."""
        lengths = [text.lengths[rows] for text in texts]
        segments = [Segment.constant(self.head, len(rows))] if self.head else []
        for side, (text, whole, kept) in enumerate(zip(texts, lengths, self.kept(lengths), strict=True)):
            mark = self.second_segment if side else 0
            starts = text.offsets[rows] + (whole - kept if self.keep == "end" else 0)
            segments.append(Segment(text.values, starts, kept, mark))
            if after := self.tail if side == len(texts) - 1 else self.middle:
                segments.append(Segment.constant(after, len(rows), mark))
        return segments
