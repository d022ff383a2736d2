"""What every layout answers, and the two families: rows of one length, and rows of one record."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Protocol, Self

import numpy as np
from pydantic import Field

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, Ragged, offsets_of
from tokenmill.shards.columns import Column, Rows
from tokenmill.shards.layouts.plan import Plan, Segment, gather, gather_segments


class Documents(Protocol):
    """The records of one shard, in the two forms that layouts ask for."""

    def segments(self) -> Sequence[Segment]:
        """What each record's document is made of: its text fields, and the tokens around them."""

    def loss_mask(self) -> Array:
        """For each token of those documents, back to back, 1 if it counts toward the loss."""

    def apart(self, columns: Sequence[Column]) -> Rows:
        """Each field on its own."""


class Layout(Frozen, ABC):
    """A recipe's `layout`, which says what a row is."""

    pad_id: int | None = Field(None, ge=0, lt=2**31)

    @property
    def row_length(self) -> int | None:
        """The tokens in every row. A layout that has such a length joins a record's text fields into one document."""
        return None

    @property
    def lane_count(self) -> int:
        """How many rows make a step, where each row continues one of the step before."""
        return 1

    @property
    def repeats_tokens(self) -> bool:
        return False

    @property
    def bucketed_by(self) -> str | None:
        """The field by whose length rows are put in buckets."""
        return None

    def for_fields(self, text_fields: Sequence[str]) -> Self:
        """The layout with the defaults that depend on the fields filled in."""
        return self

    def for_planning(self) -> "Layout":
        """The layout without the keys that change no plan, so that they are in no plan's key."""
        return self.model_copy(update={"pad_id": None})

    def longest_record(self, *, whole: bool) -> int | None:
        """The most tokens that a record may have. One that is `whole` must not be split for the sake of a fit."""
        return None

    def bucket_starts(self, lengths: Array, counts: Array) -> list[int]:
        """The least length in each bucket, where `counts[i]` rows have the length `lengths[i]`, rising."""
        return []

    @abstractmethod
    def plan(self, lengths: Array) -> Plan:
        """The rows that documents of these int64 lengths make. A length includes the document's end token."""

    @abstractmethod
    def columns(self, fields: Sequence[Column], *, masked: bool) -> tuple[Column, ...]:
        """A row's columns, given those of the fields. `masked` says that some tokens are left out of the loss."""

    @abstractmethod
    def rows(self, documents: Documents, plan: Plan, columns: Sequence[Column]) -> Rows:
        """The rows that a plan describes."""

    @abstractmethod
    def count_tokens(self, rows: Rows, text_fields: Sequence[str]) -> tuple[int, int]:
        """The tokens and the padding in some rows."""

    def count_untrained(self, rows: Rows, plan: Plan) -> int:
        """How many rows have tokens, of which none is among a batch's labels."""
        return 0

    def without_untrained(self, plan: Plan, marks: Ragged) -> Plan:
        """The plan without such rows, whose loss would be NaN. `marks` has a 1 for each token that is trained."""
        return plan


class FixedLayout(Layout):
    """A layout whose every row holds `length` ids, padded at its end."""

    separates_documents: ClassVar[bool] = False
    """Whether a row's documents do not see each other, so that nothing predicts the first token of each."""

    length: int = Field(1024, gt=0, le=2**24)

    @property
    def row_length(self) -> int:
        return self.length

    def columns(self, fields: Sequence[Column], *, masked: bool) -> tuple[Column, ...]:
        ids = Column(name="input_ids", dtype=fields[0].dtype, shape="fixed", width=self.length, pad=fields[0].pad)
        mask = Column(name="loss_mask", dtype="uint8", shape="fixed", width=self.length)
        return ids, *self._describing_columns(), *([mask] if masked else [])

    def _describing_columns(self) -> list[Column]:
        return [Column(name="length", dtype="int32", shape="scalar")]

    def rows(self, documents: Documents, plan: Plan, columns: Sequence[Column]) -> Rows:
        segments = documents.segments()
        rows: Rows = {
            "input_ids": gather_segments(plan, segments, self.length, columns[0].pad, columns[0].dtype),
            "length": plan.row_lengths.astype(np.int32),
        }
        if columns[-1].name == "loss_mask":
            starts = offsets_of(np.sum([segment.lengths for segment in segments], axis=0))
            rows["loss_mask"] = gather(plan, documents.loss_mask(), starts, self.length, 0)
        return rows

    def count_tokens(self, rows: Rows, text_fields: Sequence[str]) -> tuple[int, int]:
        lengths = np.asarray(rows["length"], np.int64)
        return int(lengths.sum()), int((self.length - lengths).sum())

    def count_untrained(self, rows: Rows, plan: Plan) -> int:
        mask = np.asarray(rows["loss_mask"]) if "loss_mask" in rows else None
        return int(((self._count_labels(plan, mask) == 0) & (plan.row_lengths > 0)).sum())

    def without_untrained(self, plan: Plan, marks: Ragged) -> Plan:
        if self.lane_count > 1:  # a row is the memory of the next, even if it has no loss
            return plan
        return plan.only(self._count_labels(plan, gather(plan, marks.values, marks.offsets[:-1], self.length, 0)) > 0)

    def _count_labels(self, plan: Plan, mask: Array | None) -> Array:
        """How many tokens of each row are among a batch's labels."""
        trained: Array
        if mask is None:
            trained = plan.row_lengths - plan.repeated
        else:
            if self.repeats_tokens:
                mask = mask & (np.arange(self.length) >= plan.repeated[:, None])
            # Nothing predicts a row's first token. Where documents are apart, it is taken off below.
            trained = mask[:, 0 if self.separates_documents else 1 :].sum(axis=1, dtype=np.int64)
        if self.separates_documents:
            row = np.repeat(np.arange(len(plan)), np.diff(plan.offsets))
            starts = offsets_of(plan.length)
            is_trained = None if mask is None else mask[row, starts[:-1] - starts[plan.offsets[row]]]
            trained = trained - np.bincount(row, is_trained, len(plan))
        return trained
