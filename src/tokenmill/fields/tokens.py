"""The field kind `tokens`: ids that are already made, with or without a loss mask.

The field's text is the ids in decimal, so equal sequences are duplicates, and share a split.
"""

from typing import Any, Literal

import msgspec
import numpy as np

from tokenmill.core.ragged import Array
from tokenmill.core.settings import SourceColumn
from tokenmill.fields.base import MaskedField, Position
from tokenmill.fields.composing import Compose, Composer, Edit
from tokenmill.fields.content import Text
from tokenmill.fields.framing import Frame
from tokenmill.fields.masks import LossMask
from tokenmill.sources import Wanted
from tokenmill.sources.readers.batch import BadRecord
from tokenmill.tokenizers.base import Tokenizer

_MOST_ID = 2**32 - 1


class TokensField(MaskedField):
    kind: Literal["tokens"] = "tokens"
    column: SourceColumn | None = None
    loss_mask: SourceColumn | None = None

    @property
    def is_learnt(self) -> bool:
        return self.loss_mask is None

    def composer(self, name: str) -> "TokensComposer":
        return TokensComposer(ids=name if self.column is None else self.column, mask=self.loss_mask)

    @property
    def may_spell_tokens(self) -> bool:
        return True

    def frame(self, tokenizer: Tokenizer, position: Position) -> Frame:
        """The ids have the special tokens that they need, so one is added only on request."""
        return super().frame(tokenizer, Position()).model_copy(update={"ends_cut_text": not position.is_joined})

    def masked(self, text: Text, mask: LossMask, longest: int | None) -> Text:
        return text.model_copy(update={"mask": mask, "whole": not self.is_learnt})


class TokensComposer(Composer):
    """The detail is the start and stop of each run of ids that are learnt."""

    ids: SourceColumn
    mask: SourceColumn | None

    def inputs(self) -> list[Wanted]:
        return [Wanted.any_value(column, required=True) for column in (self.ids, self.mask) if column is not None]

    def start(self, normalize: Edit) -> Compose:
        return self._one

    def _one(self, values: list[Any], size: int) -> tuple[str, object]:
        ids = _integers(values[0], self.ids, _MOST_ID, "ids")
        text = msgspec.json.encode(ids)[1:-1].decode()
        if self.mask is None:
            return text, [0, len(ids)]
        marks = _integers(values[1], self.mask, 1, "0 and 1")
        if len(marks) != len(ids):
            raise BadRecord(f"{len(marks)} marks for {len(ids)} ids. Give each id one")
        return text, np.flatnonzero(np.diff(marks, prepend=0, append=0)).tolist()


def _integers(value: Any, column: SourceColumn, most: int, what: str) -> list[int]:
    """From a list, or from a text of numbers, as a table has them."""
    items = value.strip("[] ").replace(",", " ").split() if isinstance(value, str) else value
    if most == 1 and isinstance(items, list):
        items = [int(item) if isinstance(item, bool) else item for item in items]
    try:
        numbers = msgspec.convert(items, list[int], strict=False)
    except msgspec.ValidationError as error:
        raise BadRecord(f"column {column!r} is not a list of {what} ({error}). Correct it") from None
    if numbers and not 0 <= min(numbers) <= max(numbers) <= most:
        wrong = min(numbers) if min(numbers) < 0 else max(numbers)
        raise BadRecord(f"column {column!r} holds {wrong}, and must be a list of {what}. Correct it")
    return numbers


def ids_in(text: bytes) -> Array:
    return np.array(msgspec.json.decode(b"[%b]" % text), np.int64)
