"""Text and text pairs: cut to a budget, and framed by special tokens.

With a head of [101], a tail of [102] and max_length 5, the ids 1 2 3 4 become 101 1 2 3 102.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, Ragged
from tokenmill.fields.segments import Segment
from tokenmill.fields.truncation import fit_pair


class Fit(NamedTuple):
    """For each record: how many ids it keeps of each of its texts, and how many it gets of the head and the tail."""

    kept: Sequence[Array]
    head: Array
    tail: Array


class Frame(Frozen):
    """A text field's settings in ids: `head a tail`, or `head a middle b tail` for a pair."""

    head: tuple[int, ...] = ()
    middle: tuple[int, ...] = ()
    tail: tuple[int, ...] = ()
    second_segment: int = 1
    max_length: int | None = None
    keep: Literal["start", "end"] = "start"
    ends_cut_text: bool = True
    """Whether a text whose end was cut off still gets the tail. That would teach a language model to stop too soon."""
    may_be_spelt: bool = False
    """Whether a text can hold special tokens of its own. If it has the start or end token, it gets no second one."""

    @property
    def added(self) -> int:
        """The most ids that it adds to a record."""
        return len(self.head) + len(self.middle) + len(self.tail)

    def fit(self, lengths: Sequence[Array], has_start: Array | bool = False, has_end: Array | bool = False) -> Fit:
        """How texts of these lengths are framed. Some may have the start token or the end token already."""
        head, tail = (
            np.full(len(lengths[0]), len(ids)) - has for ids, has in ((self.head, has_start), (self.tail, has_end))
        )
        if self.max_length is None:
            return Fit(lengths, head, tail)
        is_cut = np.sum(lengths, axis=0) + head + len(self.middle) + tail > self.max_length
        if self.keep == "end":
            head[is_cut] = len(self.head)
        else:
            tail[is_cut] = len(self.tail) if self.ends_cut_text else 0
        budget = np.maximum(self.max_length - head - len(self.middle) - tail, 0)
        kept = [np.minimum(lengths[0], budget)] if len(lengths) == 1 else fit_pair(lengths[0], lengths[1], budget)
        return Fit(kept, head, tail)

    def filled(self, head: int, tail: int) -> Self:
        """The frame with these values in place of its ids, for a column that follows the text token by token."""
        return self.model_copy(update={"head": (head,) * len(self.head), "tail": (tail,) * len(self.tail)})

    def segments(self, texts: Sequence[Ragged], fit: Fit, rows: Array) -> list[Segment]:
        """The framed sequences of some records, marked with their segment ids."""
        segments = [Segment(np.array(self.head), np.zeros(len(rows), np.int64), fit.head[rows])] if self.head else []
        for side, (text, every_kept) in enumerate(zip(texts, fit.kept, strict=True)):
            mark, kept = self.second_segment if side else 0, every_kept[rows]
            if side and self.middle:
                segments.append(Segment.constant(self.middle, len(rows)))
            starts = text.offsets[rows] + (text.lengths[rows] - kept if self.keep == "end" else 0)
            segments.append(Segment(text.values, starts, kept, mark))
        if self.tail:
            segments.append(Segment(np.array(self.tail), len(self.tail) - fit.tail[rows], fit.tail[rows], mark))
        return segments
