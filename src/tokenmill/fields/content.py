"""A part's content: every field's stored numbers, with the rule that turns them into a row's values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tokenmill.columns import Column, Rows
from tokenmill.fields import segments
from tokenmill.fields.framing import Frame
from tokenmill.fields.segments import Segment
from tokenmill.fields.words import spread_tags
from tokenmill.frozen import Frozen
from tokenmill.ragged import Array, Ragged
from tokenmill.storage.columns import ArrayColumn, RaggedColumn
from tokenmill.storage.store import Store


class Text(Frozen):
    """A text field's ids, or with two `sides` a pair's."""

    sides: tuple[RaggedColumn, ...]
    frame: Frame
    loss: bool = True

    def segments(self, records: Array, store: Store) -> list[Segment]:
        return self.frame.segments([side.read(store) for side in self.sides], records)


class Value(Frozen):
    """Any other field's numbers. Tags name the text that they are `of`."""

    numbers: RaggedColumn
    of: str | None = None

    def take(self, records: Array, texts: Mapping[str, Text], store: Store) -> Ragged:
        numbers = self.numbers.read(store)
        if self.of is None:
            return numbers.take(records)
        (words,) = texts[self.of].sides
        assert words.word_starts is not None
        starts, ids = store.read_arrays(words.word_starts)["starts"], words.read(store)
        if len(starts) < len(numbers.values):  # some records were not encoded, so their tags have no words
            numbers = numbers.take(np.flatnonzero(ids.lengths))
        return spread_tags(numbers.values, starts, ids, texts[self.of].frame, records)


class Content(Frozen):
    """All the fields of a part, by name."""

    texts: dict[str, Text]
    values: dict[str, Value]


@dataclass(frozen=True)
class KeptDocuments:
    """Some records of a part, as a layout asks for them. `scores` are what models said of the part's records."""

    content: Content
    scores: Mapping[str, ArrayColumn]
    records: Array
    store: Store

    @cached_property
    def _segments(self) -> list[Segment]:
        """The text fields in order, marked 1 where they count toward the loss."""
        return [
            replace(segment, mark=int(text.loss))
            for text in self.content.texts.values()
            for segment in text.segments(self.records, self.store)
        ]

    def joined(self, dtype: str) -> Ragged:
        return segments.join(self._segments, dtype)

    def loss_mask(self) -> Array:
        return segments.marks(self._segments).values

    def apart(self, columns: Sequence[Column]) -> Rows:
        fields = dict(self._fields({column.name: column.dtype for column in columns}))
        rows: Rows = {}
        for column in columns:
            if column.name in fields:
                rows[column.name] = fields[column.name] if column.shape == "ragged" else fields[column.name].values
            elif column.name in self.scores:
                rows[column.name] = self.scores[column.name].read(self.store)[self.records]
            else:  # the model reads only other sources
                rows[column.name] = np.full((len(self.records), *filter(None, [column.width])), np.nan)
        return rows

    def _fields(self, dtypes: Mapping[str, str]) -> Iterator[tuple[str, Ragged]]:
        for name, text in self.content.texts.items():
            framed = text.segments(self.records, self.store)
            yield name, segments.join(framed, dtypes[name])
            if len(text.sides) > 1:
                yield f"{name}_segment_ids", segments.marks(framed)
        for name, value in self.content.values.items():
            yield name, value.take(self.records, self.content.texts, self.store)
