"""Text and text pairs: cut to a budget, and framed by special tokens.

With a head of [101], a tail of [102] and max_length 5, the ids 1 2 3 4 become 101 1 2 3 102.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from tokenmill.errors import InputError
from tokenmill.fields.segments import Segment
from tokenmill.fields.truncation import fit_pair
from tokenmill.frozen import Frozen
from tokenmill.ragged import Array, Ragged
from tokenmill.recipe.fields import TextField, TextPairField
from tokenmill.tokenizers.base import Template, Tokenizer


class Frame(Frozen):
    """A text field's settings in ids: `head a tail`, or `head a middle b tail` for a pair."""

    head: tuple[int, ...] = ()
    middle: tuple[int, ...] = ()
    tail: tuple[int, ...] = ()
    second_segment: int = 1
    max_length: int | None = None
    keep: Literal["start", "end"] = "start"

    @classmethod
    def of(cls, field: TextField | TextPairField, tokenizer: Tokenizer, *, ends_document: bool) -> "Frame":
        """`ends_document` turns the end token on where the field does not say."""
        template = tokenizer.template(isinstance(field, TextPairField)) if field.special_tokens else Template()
        start_id = tokenizer.eos_id if tokenizer.bos_id is None else tokenizer.bos_id
        end_token = field.end_token
        if end_token is None:
            end_token = ends_document and template.tail[-1:] != (tokenizer.eos_id,)
        frame = cls(
            head=_token(field.start_token, start_id, tokenizer) + template.head,
            middle=template.middle,
            tail=template.tail + _token(end_token, tokenizer.eos_id, tokenizer),
            second_segment=template.second_segment,
            max_length=field.max_length,
            keep=field.keep,
        )
        if field.max_length is not None and field.max_length <= frame.added:
            raise InputError(f"max_length leaves no room for text beside {frame.added} special tokens. Raise it.")
        return frame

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


def _token(choice: bool | str, default: int, tokenizer: Tokenizer) -> tuple[int, ...]:
    if isinstance(choice, bool):
        return (default,) if choice else ()
    if (found := tokenizer.token_id(choice)) is None:
        raise InputError(f"the tokenizer has no token {choice!r}. Name one that it has, or use true for its own.")
    return (found,)
