"""The TFRecord kernels against a plain statement of the format. TensorFlow's own bytes are compared in the promises."""

import os
import struct
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.shards.formats.test_formats import PACKED, RECORDS, rows_of
from tokenmill.shards.formats.tfrecord import encode_examples


def varint(value):
    value &= 2**64 - 1
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, body):
    return bytes([number << 3 | 2]) + varint(len(body)) + body


def checked(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def plain_record(features):
    entries = b""
    for name in sorted(features, key=lambda name: name + chr(sys.maxunicode)):
        values = np.atleast_1d(features[name])
        floats = values.dtype.kind == "f"
        packed = values.tobytes() if floats else b"".join(map(varint, values.tolist()))
        feature = field(2 if floats else 3, field(1, packed) if packed else b"")
        entries += field(1, field(1, name.encode()) + field(2, feature))
    payload = field(1, entries)
    return checked(struct.pack("<Q", len(payload))) + checked(payload)


@pytest.mark.slow
@given(rows_of(RECORDS) | rows_of(PACKED))
def test_records_follow_the_format(rows):
    records = encode_examples(rows)
    for row in range(len(records)):
        assert records[row].tobytes() == plain_record({name: data[row] for name, data in rows.items()})


@given(st.integers(0, 63), st.integers(-1, 1), st.sampled_from([1, -1]))
def test_values_at_the_edges_of_a_varint(bits, step, sign):
    ids = np.array([[min(max(sign * (2**bits + step), -(2**63)), 2**63 - 1)] * 2])
    assert encode_examples({"ids": ids}).values.tobytes() == plain_record({"ids": ids[0]})


def test_rows_longer_than_the_kernels_block_with_varints_of_every_size():
    random = np.random.default_rng(0)
    for width in (511, 512, 513, 1025):
        ids = random.integers(-(2**63), 2**63 - 1, (2, width)) >> random.integers(0, 64, (2, width))
        assert encode_examples({"ids": ids}).values.tobytes() == b"".join(plain_record({"ids": row}) for row in ids)


def test_slices_can_be_joined_and_need_not_be_contiguous():
    ids = np.arange(-6, 34, dtype=np.int32).reshape(4, 10)[:, ::2]
    slices = [encode_examples({"ids": ids[start:stop]}).values.tobytes() for start, stop in [(0, 1), (1, 1), (1, 4)]]
    assert b"".join(slices) == b"".join(plain_record({"ids": row}) for row in ids)


@pytest.mark.slow
def test_a_cpu_without_the_checksum_instruction_writes_the_same_bytes():
    script = (
        "import sys, numpy\n"
        "from numba.core.registry import cpu_target\n"
        "from tokenmill.shards.formats.tfrecord import encode_examples\n"
        "sys.stdout.buffer.write(encode_examples({'ids': numpy.arange(600).reshape(3, 200) * 97}).values)\n"
        "assert '+sse4.2' not in cpu_target.target_context.codegen().magic_tuple()[-1]\n"
        "assert 'tensorflow' not in sys.modules"
    )
    environment = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    output = subprocess.run([sys.executable, "-c", script], env=environment, stdout=subprocess.PIPE, check=True).stdout
    assert output == b"".join(plain_record({"ids": row}) for row in np.arange(600).reshape(3, 200) * 97)
