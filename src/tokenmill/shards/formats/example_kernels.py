"""Kernels that serialise `tf.train.Example` records straight into one buffer.

A record is a 12-byte header, the payload and a 4-byte checksum. The payload nests length-delimited protobuf fields:

    features { entry { key, feature { int64_list or float_list { packed values } } } ... }

Every field begins with its size, so a first pass measures the packed values. Then each feature is written into all the
records, from the first feature to the last, and `crc.seal` adds the headers and checksums.
Kernels are compiled for one type of value at a time, so only those that touch values depend on it.
"""

from collections.abc import Mapping

import numpy as np

from tokenmill.core.kernels import allocating_kernel, get, inlined, kernel, put, store64
from tokenmill.core.ragged import Array, Ragged, offsets_of
from tokenmill.shards.formats.crc import FOOTER, HEADER, seal

_FIELD_1, _FIELD_2, _FIELD_3 = 0x0A, 0x12, 0x1A
_FLOAT_LIST, _INT64_LIST = _FIELD_2, _FIELD_3
_BLOCK = 512


def encode(features: Mapping[bytes, Ragged]) -> Ragged:
    """The records' bytes, with the features in the order given."""
    columns = {key: _for_kernels(rows) for key, rows in features.items()}
    packed = {
        key: 4 * rows.lengths if _is_float(rows) else _varint_sizes(*_parts(rows)) for key, rows in columns.items()
    }
    entries = np.sum([_field_sizes(_nested_sizes(len(key), sizes)[2]) for key, sizes in packed.items()], axis=0)
    offsets = offsets_of(HEADER + _field_sizes(entries) + FOOTER)
    out = np.empty(offsets[-1] + 8, np.uint8)[:-8]  # `_put_varints` writes whole words

    places = offsets[:-1] + HEADER
    _open_fields(out, places, _FIELD_1, entries)
    for key, rows in columns.items():
        values, feature, entry = _nested_sizes(len(key), packed[key])
        _open_fields(out, places, _FIELD_1, entry)
        _open_fields(out, places, _FIELD_1, np.full(len(rows), len(key)))
        _put_bytes(out, places, np.frombuffer(key, np.uint8), np.zeros_like(places), np.full(len(rows), len(key)))
        _open_fields(out, places, _FIELD_2, feature)
        _open_fields(out, places, _FLOAT_LIST if _is_float(rows) else _INT64_LIST, values)
        # An empty list has no field of values.
        _open_fields(out, places, _FIELD_1, np.where(packed[key] > 0, packed[key], -1))
        if _is_float(rows):
            _put_bytes(out, places, rows.values.view(np.uint8), 4 * rows.offsets[:-1], packed[key])
        else:
            _put_varints(out, places, *_parts(rows), np.empty(_BLOCK, np.int32))
    seal(out, offsets)
    return Ragged(out, offsets)


def _is_float(rows: Ragged) -> bool:
    return rows.values.dtype.kind == "f"


def _parts(rows: Ragged) -> tuple[Array, Array]:
    return rows.values, rows.offsets


def _for_kernels(rows: Ragged) -> Ragged:
    """Contiguous, read-only arrays: numba would compile a kernel again for every other variety."""
    values = np.ascontiguousarray(rows.values, "<f4" if _is_float(rows) else None).view()
    offsets = np.ascontiguousarray(rows.offsets, np.int64).view()
    values.flags.writeable = offsets.flags.writeable = False
    return Ragged(values, offsets)


def _field_sizes(bodies: Array) -> Array:
    """A field is a tag byte, its body's size as a varint, and the body."""
    sizes: Array = 2 + np.searchsorted(1 << np.arange(7, 63, 7), bodies, side="right") + bodies
    return sizes


def _nested_sizes(key: int, packed: Array) -> tuple[Array, Array, Array]:
    """The body sizes of a feature's list, of the feature, and of its entry."""
    values = np.where(packed > 0, _field_sizes(packed), 0)
    feature = _field_sizes(values)
    return values, feature, _field_sizes(np.array(key)) + _field_sizes(feature)


@inlined
def _put_varint(out: Array, at: int, value: int) -> int:
    while value >> 7:
        put(out, at, value | 0x80)
        at, value = at + 1, value >> 7 & (1 << 57) - 1
    put(out, at, value)
    return at + 1


@kernel
def _open_fields(out: Array, places: Array, tag: int, sizes: Array) -> None:
    """Write a tag and a size at each place, and move it on. A negative size writes nothing."""
    for row in range(len(places)):
        if sizes[row] >= 0:
            out[places[row]] = tag
            places[row] = _put_varint(out, places[row] + 1, sizes[row])


@kernel
def _put_bytes(out: Array, places: Array, source: Array, starts: Array, sizes: Array) -> None:
    for row in range(len(places)):
        at, start = places[row], starts[row]
        for byte in range(sizes[row]):
            put(out, at + byte, get(source, start + byte))
        places[row] += sizes[row]


@allocating_kernel
def _varint_sizes(values: Array, offsets: Array) -> Array:
    """The bytes that each row's values take. A negative value takes ten, as its 64-bit two's complement."""
    sizes = np.empty(len(offsets) - 1, np.int64)
    for row in range(len(sizes)):
        size = offsets[row + 1] - offsets[row]
        for item in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            value = np.uint64(np.int64(values[item]))
            for bits in range(7, 64, 7):
                size += value >= np.uint64(1) << np.uint64(bits)
        sizes[row] = size
    return sizes


@kernel
def _put_varints(out: Array, places: Array, values: Array, offsets: Array, words: Array) -> None:
    """The size of a token id's varint cannot be predicted, so a whole word is written, with no branch.

    A first loop, which vectorises, puts each varint of up to three bytes under its size, and 0 for a longer one.
    Up to seven bytes fall past a value. What is written later replaces them: a value, a feature, or a record's frame.
    """
    for row in range(len(places)):
        at = get(places, row)
        for first in range(get(offsets, row), get(offsets, row + 1), _BLOCK):
            count = min(_BLOCK, get(offsets, row + 1) - first)
            for item in range(count):
                value = get(values, first + item)
                second, third = value >= 1 << 7, value >= 1 << 14
                spread = value + (value & 0x1FFF80) + 2 * (value & 0x1FC000) | second << 7 | third << 15
                put(words, item, (spread | 1 + second + third << 24) * (value >> 21 == 0))
            for item in range(count):
                word = get(words, item)
                if word:
                    store64(out, at, word)
                    at += word >> 24
                else:
                    at = _put_varint(out, at, get(values, first + item))
        put(places, row, at)
