"""Named arrays in one file, in the safetensors layout, written and read without a copy.

The safetensors library copies every array in both directions; these files are on the hot path and are memory-mapped.
"""

import json
from collections.abc import Mapping
from math import prod
from typing import TypeAlias

import numpy as np

from tokenmill.core.errors import TokenmillError
from tokenmill.core.ragged import Array

Buffer: TypeAlias = bytes | bytearray | memoryview

_VERSION = "1"
_KINDS = {"u": "U", "i": "I", "f": "F"}


def buffer_of(array: Array) -> memoryview:
    """An array's bytes."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def pack(arrays: Mapping[str, Array]) -> list[Buffer]:
    """The buffers of a file of integer and float arrays. The widest types go first, which aligns them all."""
    header: dict[str, object] = {"__metadata__": {"version": _VERSION}}
    body: list[Buffer] = []
    at = 0
    for name, array in sorted(arrays.items(), key=lambda item: (-item[1].itemsize, item[0])):
        dtype = f"{_KINDS[array.dtype.kind]}{8 * array.itemsize}"
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [at, at + array.nbytes]}
        body.append(buffer_of(array))
        at += array.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return [len(text).to_bytes(8, "little") + text, *body]


def unpack(data: Buffer) -> dict[str, Array]:
    """Views of the arrays in a file's bytes."""
    body = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(bytes(data[8:body]))
    if header.pop("__metadata__")["version"] != _VERSION:
        raise TokenmillError("This array file was written by a newer tokenmill. Upgrade to read it.")
    return {
        name: np.frombuffer(
            data,
            f"<{entry['dtype'][0].lower()}{int(entry['dtype'][1:]) // 8}",
            prod(entry["shape"]),
            body + entry["data_offsets"][0],
        ).reshape(entry["shape"])
        for name, entry in header.items()
    }
