"""`megatron`: the `.bin` and `.idx` pair of Megatron's `IndexedDataset`, with one sequence for each document.

Columns after the text, which are what models said of it, do not fit in that pair. They go in NumPy files beside it.
"""

import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tokenmill.core.ragged import Array, Ragged, offsets_of
from tokenmill.core.storage.arrays import Buffer, buffer_of
from tokenmill.shards.columns import Column, Rows
from tokenmill.shards.formats.base import Format, Reader, ShardFiles, as_ragged, values_of
from tokenmill.shards.formats.npy import npy_buffers, npy_values
from tokenmill.shards.layouts.base import Layout

_HEADER = struct.Struct("<9sQBQQ")
_MAGIC, _VERSION = b"MMIDIDX\0\0", 1
_CODES = {"int32": 4, "uint16": 8}
# Megatron's own preprocessing writes nothing narrower than uint16, and it has no uint32.
_STORED_AS = {"uint8": "uint16", "uint32": "int32"}


def _stored_type(column: Column) -> np.dtype[Any]:
    return np.dtype(_STORED_AS.get(column.dtype, column.dtype))


def index_header(documents: int, dtype: np.dtype[Any]) -> bytes:
    return _HEADER.pack(_MAGIC, _VERSION, _CODES[dtype.name], documents, documents + 1)


def index_buffers(lengths: Array, dtype: np.dtype[Any]) -> list[Buffer]:
    """The `.idx` file for documents of these lengths."""
    count = len(lengths)
    return [
        index_header(count, dtype),
        buffer_of(lengths.astype(np.int32)),
        buffer_of(offsets_of(lengths)[:-1] * dtype.itemsize),
        buffer_of(np.arange(count + 1, dtype=np.int64)),
    ]


class Megatron(Format):
    def write(self, columns: Sequence[Column], rows: Rows) -> ShardFiles:
        text, *others = columns
        ids, dtype = as_ragged(rows[text.name]), _stored_type(text)
        return {
            "bin": [buffer_of(ids.values.astype(dtype, copy=False))],
            "idx": index_buffers(ids.lengths, dtype),
            **{f"{column.name}.column.npy": npy_buffers(values_of(rows[column.name])) for column in others},
        }

    def open(self, columns: Sequence[Column], files: Mapping[str, Buffer]) -> Reader:
        text, *others = columns
        data, index, dtype = files["bin"], files["idx"], _stored_type(text)
        count = _HEADER.unpack_from(index)[3]
        lengths = np.frombuffer(index, np.int32, count, _HEADER.size)
        starts = np.frombuffer(index, np.int64, count, _HEADER.size + lengths.nbytes)
        beside = [npy_values(files[f"{column.name}.column.npy"], column.dtype, column.width) for column in others]

        def read(row: int) -> list[Any]:
            ids = np.frombuffer(data, dtype, lengths[row], starts[row]).astype(text.dtype, copy=False)
            return [ids, *(values[row] for values in beside)]

        return read

    def read_all(self, columns: Sequence[Column], files: Mapping[str, Buffer], rows: int) -> Rows:
        text, *others = columns
        offsets = offsets_of(np.frombuffer(files["idx"], np.int32, rows, _HEADER.size))
        ids = np.frombuffer(files["bin"], _stored_type(text)).astype(text.dtype, copy=False)
        beside = {one.name: npy_values(files[f"{one.name}.column.npy"], one.dtype, one.width) for one in others}
        return {text.name: Ragged(ids, offsets), **beside}

    def is_main(self, suffix: str) -> bool:
        return suffix in ("bin", "idx")

    def refusal(self, layout: Layout, columns: Sequence[Column]) -> str | None:
        if layout.row_length:
            return (
                "megatron holds whole documents, which Megatron cuts into rows itself, not rows of one length. "
                "Use layout: {kind: records}, or another format"
            )
        if len(columns) != 1 or columns[0].shape != "ragged":
            names = ", ".join(column.name for column in columns)
            return f"megatron holds exactly one text field, but a row has {names}. Keep one, or use another format"
        return None

    def paths(self, main_files: list[str]) -> list[str]:
        return [path.removesuffix(".bin") for path in main_files if path.endswith(".bin")]
