"""The one protocol behind every shard format. It is private: a new format is a module in this package."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tokenmill.core.ragged import Array, Ragged, offsets_of
from tokenmill.core.storage.arrays import Buffer
from tokenmill.shards.columns import Column, Rows
from tokenmill.shards.layouts.base import Layout

ShardFiles: TypeAlias = dict[str, list[Buffer]]
"""A shard's files: each one's suffix, and the buffers that make its content."""

Reader: TypeAlias = Callable[[int], list[Any]]
"""Gives one row of a shard: a numpy scalar or a 1-D array for each column, in its type. Arrays may be file views."""


class Format(ABC):
    libraries: tuple[str, ...] = ()
    """The distributions whose version decides the bytes."""

    @abstractmethod
    def write(self, columns: Sequence[Column], rows: Rows) -> ShardFiles:
        """The same rows always give the same bytes."""

    @abstractmethod
    def open(self, columns: Sequence[Column], files: Mapping[str, Buffer]) -> Reader:
        """Takes the same time whatever the number of rows, as far as the format allows."""

    def read_all(self, columns: Sequence[Column], files: Mapping[str, Buffer], rows: int) -> Rows:
        """Every row of a shard. Arrays may be file views."""
        return as_rows(columns, list(map(self.open(columns, files), range(rows))))

    @abstractmethod
    def is_main(self, suffix: str) -> bool:
        """Whether other programs read this file as a shard. The rest are indexes, kept out of the shards' glob."""

    def refusal(self, layout: Layout, columns: Sequence[Column]) -> str | None:
        return None

    def warm(self) -> None:
        """Load whatever the first `write` would wait for."""
        return

    def paths(self, main_files: list[str]) -> list[str]:
        """What the format's own reader is given, for one shard's main files."""
        return main_files


def as_rows(columns: Sequence[Column], read: Sequence[Sequence[Any]]) -> Rows:
    """Some rows that a Reader gave, copied into columns."""
    rows: Rows = {}
    for column, values in zip(columns, zip(*read, strict=True), strict=True):
        if column.shape == "ragged":
            lengths = np.fromiter(map(len, values), np.int64, len(values))
            rows[column.name] = Ragged(np.concatenate(values), offsets_of(lengths))
        elif column.shape == "fixed":
            rows[column.name] = np.frombuffer(b"".join(values), column.dtype).reshape(len(values), -1)
        else:
            rows[column.name] = np.fromiter(values, column.dtype, len(values))
    return rows


def as_ragged(data: Array | Ragged) -> Ragged:
    """Any column as rows of values, without a copy. A scalar is a row of one."""
    if isinstance(data, Ragged):
        return data
    return Ragged(data.reshape(-1), np.arange(len(data) + 1) * (data.shape[1] if data.ndim == 2 else 1))


def values_of(data: Array | Ragged) -> Array:
    return data.values if isinstance(data, Ragged) else data
