"""`tfrecord`: one `tf.train.Example` for each row, and an index of where records begin. It needs no TensorFlow."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tokenmill.core.ragged import Array, Ragged
from tokenmill.core.storage.arrays import Buffer, buffer_of
from tokenmill.shards.columns import Column, Rows
from tokenmill.shards.formats.base import Format, Reader, ShardFiles, as_ragged
from tokenmill.shards.formats.npy import npy_buffers, npy_values

_HEADER, _FOOTER = 12, 4


def encode_examples(features: Rows) -> Ragged:
    """One record for each row: `values` is a TFRecord file's content, and `offsets` says where each record begins.

    There is at least one feature. Integers of any sign make an `int64_list`, floats a `float_list`. The bytes are those
    of `SerializeToString(deterministic=True)` and `TFRecordWriter`, so the results for slices of rows can be joined.
    """
    from tokenmill.shards.formats.example_kernels import encode

    # Python's protobuf sorts keys by their bytes, except that a key comes after the longer keys that begin with it.
    keys = sorted((name.encode() for name in features), key=lambda key: key + b"\xff")
    return encode({key: as_ragged(features[key.decode()]) for key in keys})


def _field(data: memoryview) -> tuple[memoryview, memoryview]:
    """The body of the length-delimited protobuf field that `data` begins with, and what follows it."""
    size = at = 0
    while True:
        at += 1
        size |= (data[at] & 0x7F) << 7 * (at - 1)
        if data[at] < 0x80:
            return data[at + 1 : at + 1 + size], data[at + 1 + size :]


def _varints(packed: memoryview) -> Array:
    data = np.frombuffer(packed, np.uint8)
    last = np.flatnonzero(data < 0x80)
    values = data[last].astype(np.int64)
    # Walk back from each value's last byte, which holds its highest bits. Index -1 is a last byte too, so it stops.
    unfinished = np.flatnonzero(data[last - 1] >= 0x80)
    at = last[unfinished] - 1
    while len(at):
        values[unfinished] = values[unfinished] << 7 | data[at] & 0x7F
        more = data[at - 1] >= 0x80
        unfinished, at = unfinished[more], at[more] - 1
    return values


def _packed_lists(payload: memoryview) -> dict[str, memoryview]:
    """Each feature's packed values."""
    lists = {}
    entries, _ = _field(payload)
    while entries:
        entry, entries = _field(entries)
        key, feature = _field(entry)
        values, _ = _field(_field(feature)[0])
        lists[str(key, "utf-8")] = _field(values)[0] if values else values
    return lists


def _decode(column: Column, packed: memoryview) -> Any:
    values = np.frombuffer(packed, "<f4") if column.dtype == "float32" else _varints(packed).astype(column.dtype)
    return values[0] if column.shape == "scalar" else values


class TFRecord(Format):
    def write(self, columns: Sequence[Column], rows: Rows) -> ShardFiles:
        records = encode_examples(rows)
        return {"tfrecord": [buffer_of(records.values)], "offsets.npy": npy_buffers(records.offsets)}

    def open(self, columns: Sequence[Column], files: Mapping[str, Buffer]) -> Reader:
        data, offsets = memoryview(files["tfrecord"]), npy_values(files["offsets.npy"], np.int64)

        def read(row: int) -> list[Any]:
            lists = _packed_lists(data[offsets[row] + _HEADER : offsets[row + 1] - _FOOTER])
            return [_decode(column, lists[column.name]) for column in columns]

        return read

    def is_main(self, suffix: str) -> bool:
        return suffix == "tfrecord"

    def warm(self) -> None:
        encode_examples({"input_ids": np.zeros((1, 1), np.uint16), "length": np.zeros(1, np.int32)})
