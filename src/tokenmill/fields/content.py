"""A part's content: every field's stored numbers, with the rule that turns them into a row's values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, Ragged, offsets_of
from tokenmill.core.storage.columns import ArrayColumn, RaggedColumn
from tokenmill.core.storage.store import Store
from tokenmill.fields import segments
from tokenmill.fields.framing import Fit, Frame
from tokenmill.fields.masks import LossMask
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

    def fit(self, store: Store) -> Fit:
        """How every record is cut and framed."""
        frame, lengths = self.frame, [side.lengths(store) for side in self.sides]
        if self.mask:
            lengths = [self.mask.kept(lengths[0], store)]
        if not (frame.may_be_spelt and frame.added):
            return frame.fit(lengths)
        first, last = self.sides[0].read(store), self.sides[-1].read(store)
        return frame.fit(
            lengths,
            _is_at(first, first.offsets[:-1], frame.head[-1:]),
            _is_at(last, last.offsets[1:] - 1, frame.tail[:1]),
        )

    def encoded(self, store: Store) -> Array:
        """How many ids each record has before it is cut or framed."""
        lengths: Array = np.sum([side.lengths(store) for side in self.sides], axis=0)
        return lengths

    def added(self, store: Store) -> Array:
        """How many ids its frame adds to each record."""
        fit = self.fit(store)
        added: Array = fit.head + len(self.frame.middle) + fit.tail
        return added

    def lengths(self, store: Store) -> Array:
        """Of every record, as it will be in a row."""
        fit = self.fit(store)
        lengths: Array = np.sum([*fit.kept, fit.head, fit.tail], axis=0) + len(self.frame.middle)
        return lengths

    def lost_to_cut(self, store: Store) -> Array:
        """Whether `max_length` has taken any of the ids that each record's mask trains."""
        assert self.mask is not None
        (kept,), lost = self.fit(store).kept, np.zeros(len(lengths := self.encoded(store)), bool)
        rows, starts, stops = self.mask.learnt_spans(lengths, store)
        lost[rows[(starts < stops) & (stops > kept[rows])]] = True
        return lost if self.frame.keep == "start" else kept < lengths

    def segments(self, records: Array, store: Store) -> list[Segment]:
        return self.frame.segments([side.read(store) for side in self.sides], self.fit(store), records)

    def loss_marks(self, records: Array, store: Store) -> Ragged:
        """For each token of some records, 1 if it counts toward the loss. An end token does; a start token not."""
        if self.mask is None:
            offsets = offsets_of(self.lengths(store)[records])
            return Ragged(np.full(offsets[-1], self.loss, np.uint8), offsets)
        marks = self.mask.marks(self.mask.kept(self.encoded(store), store), store)
        return segments.join(self.frame.filled(0, 1).segments([marks], self.fit(store), records), np.uint8)

    def loss_counts(self, records: Array, store: Store) -> dict[str, int]:
        """The `tokens` of some records and those that are `trained`; of conversations, also the turns and messages."""
        marks = self.loss_marks(records, store)
        counts = {"tokens": len(marks.values), "trained": int(np.count_nonzero(marks.values))}
        if self.mask and self.mask.counts:
            counts |= self.mask.count_messages(self.encoded(store), records, store)
        return counts


def _is_at(ids: Ragged, positions: Array, token: tuple[int, ...]) -> Array | bool:
    """Whether each record has a token at a position among all the ids. False if there is no token to look for."""
    if not (token and len(ids.values)):
        return False
    found: Array = (ids.values.take(positions, mode="clip") == token[0]) & (ids.lengths > 0)
    return found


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
        return spread_tags(numbers.values, starts, ids, texts[self.of].frame, texts[self.of].fit(store), records)


class Content(Frozen):
    """All the fields of a part, by name."""

    texts: dict[str, Text]
    values: dict[str, Value]

    @property
    def is_whole(self) -> bool:
        """Several fields belong together, as a prompt and its answer do. So do a conversation's turns."""
        return len(self.texts) > 1 or any(text.whole for text in self.texts.values())

    @property
    def is_masked(self) -> bool:
        """Whether some tokens may be left out of the loss."""
        return any(text.mask or not text.loss for text in self.texts.values())

    def teaches_nothing(self, store: Store, *, joined: bool) -> Array | None:
        """Whether each record has nothing to learn: in its `joined` fields, or else in some masked one."""
        masked = [text for text in self.texts.values() if text.mask]
        if not (self.is_masked if joined else masked):
            return None
        every = np.arange(len(next(iter(self.texts.values())).encoded(store)))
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

    def segments(self) -> list[Segment]:
        return [segment for text in self.content.texts.values() for segment in text.segments(self.records, self.store)]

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
            if name + LOSS_MASK in dtypes and (text.mask or not text.loss):
                yield name + LOSS_MASK, text.loss_marks(self.records, self.store)
        for name, value in self.content.values.items():
            yield name, value.take(self.records, self.content.texts, self.store)
