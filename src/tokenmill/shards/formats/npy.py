"""`npy`: one NumPy file for each column, and one of row offsets for each ragged column. Rows are memory-mapped."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.lib.format import header_data_from_array_1_0, write_array_header_1_0
from numpy.typing import DTypeLike

from tokenmill.core.ragged import Array, Ragged
from tokenmill.core.storage.arrays import Buffer, buffer_of
from tokenmill.shards.columns import Column, Rows
from tokenmill.shards.formats.base import Format, Reader, ShardFiles, values_of


def npy_buffers(array: Array) -> list[Buffer]:
    """What `numpy.save` writes, without copying the data."""
    array = np.ascontiguousarray(array)
    header = io.BytesIO()
    write_array_header_1_0(header, header_data_from_array_1_0(array))
    return [header.getvalue(), buffer_of(array)]


def npy_values(data: Buffer, dtype: DTypeLike, width: int | None = None) -> Array:
    """A view of a file from `npy_buffers`. The manifest has the type and shape, which saves parsing the header."""
    values = np.frombuffer(data, dtype, offset=10 + int.from_bytes(data[8:10], "little"))
    return values if width is None else values.reshape(-1, width)


def _suffixes(columns: Sequence[Column]) -> list[str]:
    """Where a row is a fixed run of ids, that table is the shard, and the other columns only describe it."""
    if columns[0].shape == "fixed":
        return ["npy", *(f"{column.name}.npy" for column in columns[1:])]
    return [f"{column.name}.values.npy" for column in columns]


def _tables(columns: Sequence[Column], files: Mapping[str, Buffer]) -> Rows:
    tables: Rows = {}
    for column, suffix in zip(columns, _suffixes(columns), strict=True):
        tables[column.name] = values = npy_values(files[suffix], column.dtype, column.width)
        if column.shape == "ragged":
            offsets = npy_values(files[f"{column.follows or column.name}.offsets.npy"], np.int64)
            tables[column.name] = Ragged(values, offsets)
    return tables


class Npy(Format):
    def write(self, columns: Sequence[Column], rows: Rows) -> ShardFiles:
        files = {}
        for column, suffix in zip(columns, _suffixes(columns), strict=True):
            data = rows[column.name]
            files[suffix] = npy_buffers(values_of(data))
            if isinstance(data, Ragged) and column.follows is None:
                files[f"{column.name}.offsets.npy"] = npy_buffers(data.offsets)
        return files

    def read_all(self, columns: Sequence[Column], files: Mapping[str, Buffer], rows: int) -> Rows:
        return _tables(columns, files)

    def open(self, columns: Sequence[Column], files: Mapping[str, Buffer]) -> Reader:
        tables = list(_tables(columns, files).values())
        if len(tables) == 2:
            # Ids and length, the usual case. A loop here would double the cost of finding a row.
            first, second = tables
            return lambda row: [first[row], second[row]]
        return lambda row: [table[row] for table in tables]

    def is_main(self, suffix: str) -> bool:
        return suffix == "npy" or suffix.endswith(".values.npy")
