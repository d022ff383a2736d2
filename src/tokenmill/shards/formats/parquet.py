"""`parquet`: one Arrow column for each column, compressed with Zstandard. A reader decodes a row group at a time."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from importlib import import_module
from typing import Any

from tokenmill.core.errors import require
from tokenmill.core.ragged import Array, Ragged
from tokenmill.core.storage.arrays import Buffer
from tokenmill.shards.columns import Column, Rows
from tokenmill.shards.formats.base import Format, Reader, ShardFiles, values_of
from tokenmill.shards.layouts.base import Layout

# A random row costs its whole row group, so groups are far smaller than is usual for Parquet.
_VALUES_IN_GROUP = 1 << 16


def _require() -> None:
    require("parquet", "pyarrow", purpose="The format parquet")


def _to_arrow(data: Array | Ragged) -> Any:
    import pyarrow as pa

    flat = values_of(data).reshape(-1)
    # `pa.array` would import pandas, which takes longer than writing a shard.
    values = pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), len(flat), [None, pa.py_buffer(flat)])
    if isinstance(data, Ragged):
        return pa.ListArray.from_arrays(_to_arrow(data.offsets).cast(pa.int32()), values)
    return pa.FixedSizeListArray.from_arrays(values, data.shape[1]) if data.ndim == 2 else values


def _from_arrow(column: Column, array: Any) -> Array | Ragged:
    values: Array = (array if column.shape == "scalar" else array.values).to_numpy()
    if column.shape == "ragged":
        return Ragged(values, array.offsets.to_numpy())
    return values if column.width is None else values.reshape(-1, column.width)


class Parquet(Format):
    libraries = ("pyarrow",)

    def write(self, columns: Sequence[Column], rows: Rows) -> ShardFiles:
        import pyarrow as pa
        import pyarrow.parquet as pq

        table = pa.Table.from_arrays([_to_arrow(data) for data in rows.values()], list(rows))
        values = sum(values_of(data).size for data in rows.values())
        sink = pa.BufferOutputStream()
        pq.write_table(
            table,
            sink,
            row_group_size=max(1, _VALUES_IN_GROUP * len(table) // max(values, len(table), 1)),
            compression="zstd",
            use_dictionary=False,
            write_statistics=False,
        )
        return {"parquet": [memoryview(sink.getvalue()).cast("B")]}

    def open(self, columns: Sequence[Column], files: Mapping[str, Buffer]) -> Reader:
        _require()
        import pyarrow as pa
        import pyarrow.parquet as pq

        # Without read-ahead and threads, nothing here breaks in a forked loader worker.
        file = pq.ParquetFile(pa.BufferReader(files["parquet"]), pre_buffer=False)
        rows_in_group = file.metadata.row_group(0).num_rows

        @lru_cache(maxsize=1)
        def group(number: int) -> list[Array | Ragged]:
            table = file.read_row_group(number, use_threads=False)
            return [_from_arrow(column, table[column.name].combine_chunks()) for column in columns]

        return lambda row: [data[row % rows_in_group] for data in group(row // rows_in_group)]

    def is_main(self, suffix: str) -> bool:
        return True

    def refusal(self, layout: Layout, columns: Sequence[Column]) -> str | None:
        _require()
        return None

    def warm(self) -> None:
        import_module("pyarrow.parquet")
