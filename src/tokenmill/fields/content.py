"""A part's content: every field's stored numbers, with the rule that turns them into a row's values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, Ragged, offsets_of
from tokenmill.core.storage.columns import ArrayColumn, RaggedColumn
from tokenmill.core.storage.store import Store
from tokenmill.fields import segments
from tokenmill.fields.framing import Frame
from tokenmill.fields.masks import COUNTED, LossMask
from tokenmill.fields.segments import Segment
from tokenmill.fields.words import spread_tags
from tokenmill.shards.columns import LOSS_MASK, Column, Rows


class Text(Frozen):
    """A text field's ids, or with two `sides` a pair's. One that is `whole` is never split between rows of `pack`."""

    sides: tuple[RaggedColumn, ...]
    frame: Frame
    loss: bool = True
    mask: LossMask | None = None
    whole: bool = False

    def lengths(self, store: Store) -> Array:
        """Of every record, as it will be in a row."""
        lengths: Array = np.sum(self.frame.kept(self._unframed_lengths(store)), axis=0) + self.frame.added
        return lengths

    def segments(self, records: Array, store: Store) -> list[Segment]:
        sides = [side.read(store) for side in self.sides]
        if self.mask and self.mask.cut:
            sides = [Ragged.from_spans(sides[0].values, sides[0].offsets[:-1], self._unframed_lengths(store)[0])]
        return self.frame.segments(sides, records)

    def loss_marks(self, records: Array, store: Store) -> Ragged:
        """For each token of some records, 1 if it counts toward the loss. An end token does; a start token not."""
        if self.mask is None:
            offsets = offsets_of(self.lengths(store)[records])
            return Ragged(np.full(offsets[-1], self.loss, np.uint8), offsets)
        frame = self.frame.model_copy(update={"head": (0,) * len(self.frame.head), "tail": (1,) * len(self.frame.tail)})
        return segments.join(
            frame.segments([self.mask.marks(self._unframed_lengths(store)[0], store)], records), np.uint8
        )

    def loss_counts(self, records: Array, store: Store) -> dict[str, int]:
        """The `tokens` of some records and those that are `trained`; of conversations, also the turns and messages."""
        marks = self.loss_marks(records, store)
        counts = {"tokens": len(marks.values), "trained": int(np.count_nonzero(marks.values))}
        if self.mask and self.mask.counts:
            if self.mask.learnt != "all":
                rows, _, _ = self.mask.learnt_spans(self._unframed_lengths(store)[0], store)
                counts["turns"] = int(np.isin(rows, records).sum())
            counts |= zip(COUNTED, self.mask.counts.read(store)[records].sum(axis=0).tolist(), strict=True)
        return counts

    def _unframed_lengths(self, store: Store) -> list[Array]:
        lengths = [side.lengths(store) for side in self.sides]
        return [self.mask.kept(lengths[0], store)] if self.mask else lengths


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

    @property
    def is_whole(self) -> bool:
        """Several fields belong together, as a prompt and its answer do. So do a conversation's turns."""
        return len(self.texts) > 1 or any(text.whole for text in self.texts.values())

    def teaches_nothing(self, store: Store, *, joined: bool) -> Array | None:
        """Whether each record has nothing to learn: in its `joined` fields, or else in some masked one."""
        if not (masked := [text for text in self.texts.values() if text.mask]):
            return None
        every = np.arange(len(masked[0].lengths(store)))
        if not joined:
            blank: Array = np.any([_are_blank(text.loss_marks(every, store), 0) for text in masked], axis=0)
            return blank
        return _are_blank(self.loss_marks(every, store), 1)  # nothing predicts a document's first token

    def loss_marks(self, records: Array, store: Store) -> Ragged:
        marks = [text.loss_marks(records, store) for text in self.texts.values()]
        return segments.join([Segment(one.values, one.offsets[:-1], one.lengths) for one in marks], np.uint8)


def _are_blank(marks: Ragged, start: int) -> Array:
    """Whether each row has no 1 from a position on."""
    starts, ends = np.minimum(marks.offsets[:-1] + start, marks.offsets[1:]), marks.offsets[1:]
    found = np.maximum.reduceat(np.append(marks.values, np.uint8(0)), np.column_stack([starts, ends]).ravel())[::2]
    blank: Array = (starts == ends) | (found == 0)
    return blank


@dataclass(frozen=True)
class KeptDocuments:
    """Some records of a part, as a layout asks for them. `scores` are what models said of the part's records."""

    content: Content
    scores: Mapping[str, ArrayColumn]
    records: Array
    store: Store

    def joined(self, dtype: str) -> Ragged:
        texts = self.content.texts.values()
        return segments.join([segment for text in texts for segment in text.segments(self.records, self.store)], dtype)

    def loss_mask(self) -> Array:
        return self.content.loss_marks(self.records, self.store).values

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
            if text.mask and name + LOSS_MASK in dtypes:
                yield name + LOSS_MASK, text.loss_marks(self.records, self.store)
        for name, value in self.content.values.items():
            yield name, value.take(self.records, self.content.texts, self.store)
