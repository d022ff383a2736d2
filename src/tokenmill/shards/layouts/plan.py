"""A plan says which tokens of which documents make each row. It is kept beside the shard."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import accumulate
from typing import Protocol, Self

import numpy as np
from numpy.typing import DTypeLike

from tokenmill.core.ragged import Array, copy_spans, offsets_of


@dataclass(frozen=True, eq=False)
class Plan:
    """Row r is the spans `offsets[r]:offsets[r + 1]`, back to back from its start.

    Span s is `length[s]` tokens of document `document[s]`, from that document's token `start[s]`.
    The first `repeated[r]` tokens of row r were already in an earlier row. With lanes, group g is the rows
    `groups[g]:groups[g + 1]`; otherwise `groups` is empty. Every array is int64.
    """

    offsets: Array
    document: Array
    start: Array
    length: Array
    repeated: Array
    groups: Array

    @classmethod
    def of_spans(cls, offsets: Array, document: Array, start: Array, length: Array) -> Self:
        """A plan that repeats no token and has no lanes."""
        return cls(offsets, document, start, length, np.zeros(len(offsets) - 1, np.int64), np.zeros(0, np.int64))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(*(arrays[field.name].astype(np.int64) for field in fields(cls)))

    @classmethod
    def join(cls, plans: Sequence["Plan"], documents: Sequence[int]) -> Self:
        """The rows of several plans, each of which has so many documents."""
        firsts = accumulate(documents, initial=0)
        has_lanes = len(plans[0].groups) > 0
        return cls(
            offsets=offsets_of(np.concatenate([np.diff(plan.offsets) for plan in plans])),
            document=np.concatenate([plan.document + first for plan, first in zip(plans, firsts, strict=False)]),
            start=np.concatenate([plan.start for plan in plans]),
            length=np.concatenate([plan.length for plan in plans]),
            repeated=np.concatenate([plan.repeated for plan in plans]),
            groups=offsets_of(np.concatenate([np.diff(plan.groups) for plan in plans]))
            if has_lanes
            else plans[0].groups,
        )

    def count_new_tokens(self) -> int:
        """The tokens of its rows, without those that are repeated."""
        return int(self.length.sum(dtype=np.int64) - self.repeated.sum(dtype=np.int64))

    def only(self, rows: Array) -> Self:
        """The plan with just the rows that are marked True. It must have no lanes."""
        counts = np.diff(self.offsets)
        spans = np.repeat(rows, counts)
        kept = (self.document[spans], self.start[spans], self.length[spans], self.repeated[rows])
        return type(self)(offsets_of(counts[rows]), *kept, self.groups)

    def arrays(self) -> dict[str, Array]:
        """The form that is stored: each array in the smallest unsigned type that holds it."""
        wide = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: array.astype(np.min_scalar_type(array.max(initial=0))) for name, array in wide.items()}

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def row_lengths(self) -> Array:
        """The real tokens in each row."""
        return np.diff(offsets_of(self.length)[self.offsets])


class Segment(Protocol):
    """A stretch of every document. That of document d is `values[starts[d]:starts[d] + lengths[d]]`."""

    @property
    def values(self) -> Array: ...
    @property
    def starts(self) -> Array: ...
    @property
    def lengths(self) -> Array: ...


def gather(plan: Plan, values: Array, starts: Array, width: int, pad: int, dtype: DTypeLike | None = None) -> Array:
    """The plan's rows as one [rows, width] array. Document d begins at `values[starts[d]]`."""
    table, targets = _padded_table(plan, width, pad, values.dtype if dtype is None else dtype)
    _copy_runs(values, starts[plan.document].astype(np.int64) + plan.start, plan.length, table, targets)
    return table


def gather_segments(plan: Plan, segments: Sequence[Segment], width: int, pad: int, dtype: DTypeLike) -> Array:
    """The same for documents that are still in segments, such as their ids and an end token. No token moves twice."""
    table, targets = _padded_table(plan, width, pad, dtype)
    start = plan.start  # of each span, counted from the segment's start
    for segment in segments:
        lengths = segment.lengths[plan.document]
        first = np.maximum(start, 0)
        shared = np.minimum(start + plan.length, lengths) - first
        spans = np.flatnonzero(shared > 0)
        sources = segment.starts[plan.document] + first
        _copy_runs(segment.values, sources[spans], shared[spans], table, (targets + first - start)[spans])
        start = start - lengths
    return table


def _padded_table(plan: Plan, width: int, pad: int, dtype: DTypeLike) -> tuple[Array, Array]:
    """Rows that have only their padding yet, and where each span belongs among all their items."""
    table = np.empty((len(plan), width), dtype)
    row_starts, before = np.arange(len(plan)) * width, offsets_of(plan.length)
    lengths = np.diff(before[plan.offsets])
    short = np.flatnonzero(lengths < width)
    padding = np.full(width, pad, table.dtype)
    copy_spans(padding, np.zeros_like(short), width - lengths[short], table.reshape(-1), (row_starts + lengths)[short])
    return table, before[:-1] + np.repeat(row_starts - before[plan.offsets[:-1]], np.diff(plan.offsets))


def _copy_runs(values: Array, sources: Array, lengths: Array, table: Array, targets: Array) -> None:
    """Spans that are neighbours on both sides move as one."""
    begins_run = np.ones(len(targets), bool)
    begins_run[1:] = (np.diff(sources) != lengths[:-1]) | (np.diff(targets) != lengths[:-1])
    runs, before = np.flatnonzero(begins_run), offsets_of(lengths)
    copy_spans(values, sources[runs], np.diff(before[runs], append=before[-1]), table.reshape(-1), targets[runs])
