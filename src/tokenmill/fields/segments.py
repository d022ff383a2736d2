"""A record's sequence as a list of segments, so that its length is known before any token is copied."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from tokenmill.core.ragged import Array, Ragged, copy_spans, offsets_of


@dataclass(frozen=True, eq=False)
class Segment:
    """Record r gets `values[starts[r]:starts[r] + lengths[r]]`. `mark` is their segment id."""

    values: Array
    starts: Array
    lengths: Array
    mark: int = 0

    @classmethod
    def constant(cls, ids: Sequence[int], records: int, mark: int = 0) -> "Segment":
        """The same few ids for every record."""
        return cls(np.array(ids, np.int64), np.zeros(records, np.int64), np.full(records, len(ids)), mark)


def lengths_of(segments: Sequence[Segment]) -> Array:
    return sum((segment.lengths for segment in segments[1:]), segments[0].lengths)


def join(segments: Sequence[Segment], dtype: DTypeLike) -> Ragged:
    """Each record's segments, back to back."""
    offsets = offsets_of(lengths_of(segments))
    values = np.empty(offsets[-1], dtype)
    positions = offsets[:-1].copy()
    for segment in segments:
        copy_spans(segment.values, segment.starts, segment.lengths, values, positions)
        positions += segment.lengths
    return Ragged(values, offsets)


def marks(segments: Sequence[Segment]) -> Ragged:
    """For each token that `join` gives, the mark of its segment."""
    lengths = np.stack([segment.lengths for segment in segments], axis=1)
    pattern = np.tile(np.array([segment.mark for segment in segments], np.uint8), len(lengths))
    return Ragged(np.repeat(pattern, lengths.ravel()), offsets_of(lengths.sum(axis=1)))
