"""Shard formats, each a writer beside its reader. Row i is the same row in all. docs/format.md gives the bytes."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from tokenmill.core.ragged import Array, Ragged
from tokenmill.shards.columns import Column, Rows
from tokenmill.shards.formats.base import Format, ShardFiles
from tokenmill.shards.formats.megatron import Megatron
from tokenmill.shards.formats.npy import Npy
from tokenmill.shards.formats.parquet import Parquet
from tokenmill.shards.formats.tfrecord import TFRecord
from tokenmill.shards.layouts.base import Layout

__all__ = [
    "FORMATS",
    "MESSAGES",
    "MESSAGES_FILE",
    "FormatName",
    "StoredAs",
    "is_main",
    "libraries",
    "refusal",
    "warm",
    "write_shard",
]

FormatName = Literal["npy", "tfrecord", "megatron", "parquet"]
StoredAs = FormatName | Literal["documents", "messages"]
"""What a shard has files for."""

MESSAGES: Literal["messages"] = "messages"
MESSAGES_FILE = "messages.jsonl"
"""The suffix of the one file in which a shard keeps its conversations."""

FORMATS: dict[FormatName, Format] = {"npy": Npy(), "megatron": Megatron(), "tfrecord": TFRecord(), "parquet": Parquet()}
"""From the quickest to read at random to the slowest. A dataset reads the first that it has."""


def _typed(column: Column, data: Array | Ragged) -> Array | Ragged:
    """Readers take a column's type from the manifest, so the files must have exactly that type."""
    if isinstance(data, Ragged):
        return Ragged(np.ascontiguousarray(data.values, column.dtype), np.ascontiguousarray(data.offsets, np.int64))
    return np.ascontiguousarray(data, column.dtype)


def write_shard(format: FormatName, columns: Sequence[Column], rows: Rows) -> ShardFiles:
    """The files of one shard: each one's suffix and buffers. The buffers may be views of `rows`."""
    return FORMATS[format].write(columns, {column.name: _typed(column, rows[column.name]) for column in columns})


def is_main(format: FormatName, suffix: str) -> bool:
    """Whether other programs read this file as a shard. The rest are indexes, kept out of the shards' glob."""
    return format in FORMATS and FORMATS[format].is_main(suffix)


def refusal(format: FormatName, layout: Layout, columns: Sequence[Column]) -> str | None:
    """Why the format cannot hold rows with the fields' columns, if it cannot. Fails if its library is missing."""
    return FORMATS[format].refusal(layout, columns)


def libraries(format: FormatName) -> tuple[str, ...]:
    """The distributions whose version decides the format's bytes."""
    return FORMATS[format].libraries


def warm(format: FormatName) -> None:
    """Load the kernels and libraries that writing needs."""
    FORMATS[format].warm()
