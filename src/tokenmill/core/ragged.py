"""Rows of unequal length in two flat arrays, and the one routine that moves tokens between arrays."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]

# Below this mean length, one index per item is cheaper than one slice per span.
_SLICE_FROM = 48
_SPANS_AT_ONCE = 1 << 15
_KERNEL_FROM = 1000  # spans


def offsets_of(lengths: Array) -> Array:
    """[2, 0, 3] gives [0, 2, 2, 5], as int64 whatever the lengths' type."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def positions_in(lengths: Array) -> Array:
    """[2, 0, 3] gives [0, 1, 0, 1, 2]: each item's position in its own row."""
    offsets = offsets_of(lengths)
    positions: Array = np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)
    return positions


def numba_is_loaded() -> bool:
    """Loading it takes half a second, which `array_kernels` would not win back. Readers of shards never do."""
    return "tokenmill.core.kernels" in sys.modules


def copy_spans(source: Array, starts: Array, lengths: Array, target: Array, targets: Array) -> None:
    """For each span i, copy `lengths[i]` items from `source[starts[i]:]` to `target[targets[i]:]`. Both are flat."""
    is_bytewise = source.dtype == target.dtype and source.flags.c_contiguous and target.flags.c_contiguous
    if len(lengths) >= _KERNEL_FROM and is_bytewise and numba_is_loaded():
        from tokenmill.core import array_kernels

        array_kernels.copy_spans(source, starts, lengths, target, targets)
        return
    for first in range(0, len(lengths), _SPANS_AT_ONCE):
        start, length, into = (array[first : first + _SPANS_AT_ONCE] for array in (starts, lengths, targets))
        if length.mean() < _SLICE_FROM:
            within = positions_in(length)
            target[np.repeat(into, length) + within] = source[np.repeat(start, length) + within]
        else:
            for begin, count, at in zip(start.tolist(), length.tolist(), into.tolist(), strict=True):
                target[at : at + count] = source[begin : begin + count]


@dataclass(frozen=True, eq=False)
class Ragged:
    """Row i is `values[offsets[i]:offsets[i + 1]]`. Offsets are int64, from 0 to `len(values)`."""

    values: Array
    offsets: Array

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[Any]], dtype: DTypeLike = np.int64) -> Self:
        offsets = offsets_of(np.fromiter(map(len, rows), np.int64, len(rows)))
        return cls(np.fromiter(chain.from_iterable(rows), dtype, offsets[-1]), offsets)

    @classmethod
    def from_spans(cls, source: Array, starts: Array, lengths: Array) -> Self:
        offsets = offsets_of(lengths)
        values = np.empty(offsets[-1], source.dtype)
        copy_spans(source, starts, lengths, values, offsets[:-1])
        return cls(values, offsets)

    @classmethod
    def join(cls, arrays: Sequence[Self]) -> Self:
        """The rows of one or more arrays, one after another."""
        lengths = np.concatenate([array.lengths for array in arrays])
        return cls(np.concatenate([array.values for array in arrays]), offsets_of(lengths))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Array:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    def take(self, rows: Array) -> Self:
        starts = self.offsets[rows]
        return self.from_spans(self.values, starts, self.offsets[rows + 1] - starts)

    def spread(self, rows: Array, count: int) -> Self:
        """`count` rows, of which those with these rising numbers are this array's, and the others are empty."""
        if len(rows) == count:
            return self
        lengths = np.zeros(count, np.int64)
        lengths[rows] = self.lengths
        return type(self)(self.values, offsets_of(lengths))

    def slice(self, start: int, stop: int) -> Self:
        """Consecutive rows, sharing their values with this array."""
        offsets = self.offsets[start : stop + 1]
        return type(self)(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])

    def padded(self, pad: float, width: int | None = None, dtype: DTypeLike | None = None) -> Array:
        """The rows as one [rows, width] array, padded at their ends. The default width is the longest row's."""
        lengths = self.lengths
        width = int(lengths.max(initial=0)) if width is None else width
        table = np.full((len(self), width), pad, self.values.dtype if dtype is None else dtype)
        table[np.arange(width) < lengths[:, None]] = self.values
        return table

    def tolist(self) -> list[list[Any]]:
        values = self.values.tolist()
        return [values[start:stop] for start, stop in pairwise(self.offsets.tolist())]


class Texts(Ragged):
    """A column of strings, as valid UTF-8 in uint8 values."""

    @classmethod
    def from_bytes(cls, rows: Sequence[bytes]) -> Self:
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        return cls(np.frombuffer(b"".join(rows), np.uint8), offsets_of(lengths))

    @classmethod
    def of(cls, strings: Iterable[str]) -> Self:
        return cls.from_bytes([string.encode() for string in strings])

    def string(self, row: int) -> str:
        return str(self[row].data, "utf-8")

    def rows(self) -> list[bytes]:
        data = self.values.tobytes()
        return [data[start:stop] for start, stop in pairwise(self.offsets.tolist())]

    def strings(self) -> list[str]:
        view = self.values.data
        return [str(view[start:stop], "utf-8") for start, stop in pairwise(self.offsets.tolist())]


def id_dtype(vocab_size: int) -> np.dtype[Any]:
    """The smallest integer type that holds every id of a vocabulary."""
    return np.min_scalar_type(max(vocab_size - 1, 0))
