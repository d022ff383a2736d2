"""Documents: a shard's records as text, for other tools. Each is a flat dict, and all have the same keys."""

import json
from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO
from typing import Any, Literal, TypeAlias

import msgspec

from tokenmill.core.errors import require
from tokenmill.core.storage.arrays import Buffer

DocumentFormat: TypeAlias = Literal["jsonl", "parquet"]
Document: TypeAlias = dict[str, Any]

DOCUMENTS: Literal["documents"] = "documents"
"""Where a shard has them among its formats, and their folder in a release."""

_AS_JSON = {b"encoding": b"json"}
_ROWS_IN_GROUP = 1000


def libraries(format: DocumentFormat) -> tuple[str, ...]:
    """Those that decide the bytes. It fails if one is missing."""
    if format == "parquet":
        require("parquet", "pyarrow", purpose="documents: parquet")
    return ("pyarrow",) if format == "parquet" else ()


def write(format: str, documents: Iterable[Document]) -> dict[str, Sequence[Buffer]]:
    """One file, by its suffix. There must be a document."""
    if format == "jsonl":
        encoder, content = msgspec.json.Encoder(), bytearray()
        for document in documents:
            encoder.encode_into(document, content, -1)
            content += b"\n"
        return {format: [memoryview(content)]}
    import pyarrow as pa
    import pyarrow.parquet as pq

    rows, sink = list(documents), pa.BufferOutputStream()
    fields, arrays = zip(*(_column(key, [row[key] for row in rows]) for key in rows[0]), strict=True)
    table = pa.Table.from_arrays(list(arrays), schema=pa.schema(fields))
    pq.write_table(table, sink, row_group_size=_ROWS_IN_GROUP, compression="zstd", write_statistics=False)
    return {format: [memoryview(sink.getvalue()).cast("B")]}


def _column(name: str, values: list[Any]) -> tuple[Any, Any]:
    """Values that no plain type of Parquet holds exactly are written as JSON, and their field says so."""
    import pyarrow as pa

    if not any(isinstance(value, dict) for value in values):
        try:
            array = pa.array(values, pa.string() if values.count(None) == len(values) else None)
            items = array.type.value_type if pa.types.is_list(array.type) else array.type
            if array.type == pa.string() or (not pa.types.is_nested(items) and _is_same(array.to_pylist(), values)):
                return pa.field(name, array.type), array
        except (pa.ArrowException, OverflowError):
            pass
    spelt = [None if value is None else json.dumps(value, ensure_ascii=False) for value in values]
    return pa.field(name, pa.string(), metadata=_AS_JSON), pa.array(spelt, pa.string())


def _is_same(stored: Any, given: Any) -> bool:
    """3.0 stands for 3, but 1.0 not for true."""
    if isinstance(stored, list):
        return isinstance(given, list) and all(map(_is_same, stored, given))
    return bool(stored == given) and isinstance(stored, bool) == isinstance(given, bool)


def read(format: str, content: bytes) -> Iterator[Document]:
    if format == "jsonl":
        yield from map(msgspec.json.decode, BytesIO(content))
        return
    libraries("parquet")
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = pq.ParquetFile(pa.BufferReader(content), pre_buffer=False)
    as_json = [field.name for field in file.schema_arrow if field.metadata == _AS_JSON]
    for batch in file.iter_batches(_ROWS_IN_GROUP, use_threads=False):
        for row in batch.to_pylist():
            yield row | {name: json.loads(row[name]) for name in as_json if row[name] is not None}
