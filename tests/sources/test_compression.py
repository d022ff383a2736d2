"""Decompression, however the streams are made and the bytes arrive."""

import bz2
import gzip
import lzma
import random

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from tokenmill.sources.compression import decompressed
from tokenmill.sources.inputs import FileFault

_SKIPPED_FRAME = b"\x50\x2a\x4d\x18\x03\0\0\0abc"


def zstd_in_blocks(data):
    """With no stated size, a checksum, a block for every 50 bytes, and a frame to skip in front, as pzstd writes."""
    stream = zstandard.ZstdCompressor(write_checksum=True).compressobj()
    pieces = (data[at : at + 50] for at in range(0, len(data), 50))
    blocks = [stream.compress(piece) + stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK) for piece in pieces]
    return b"".join([_SKIPPED_FRAME, *blocks, stream.flush()])


WRITERS = [
    ("gzip", gzip.compress),
    ("zstd", zstandard.compress),
    ("zstd", zstd_in_blocks),
    ("bz2", bz2.compress),
    ("xz", lambda data: lzma.compress(data, preset=0)),
]
CONTENTS = st.lists(st.binary(max_size=99) | st.integers(0, 400).map(b"a".__mul__), max_size=5).map(b"".join)


def in_chunks(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


@given(st.sampled_from(WRITERS), st.lists(CONTENTS, min_size=1, max_size=3), st.integers(1, 300), st.integers(0, 5))
def test_joined_streams_give_their_content_and_one_that_is_cut_short_is_refused(writer, contents, size, padding):
    name, compress = writer
    stored = bytes(padding).join(map(compress, contents))
    assert b"".join(decompressed(in_chunks(stored, size), name)) == b"".join(contents)
    with pytest.raises(FileFault, match="cut short"):
        list(decompressed(in_chunks(stored[: -1 - padding], size), name))


@pytest.mark.parametrize(("name", "compress"), [WRITERS[0], WRITERS[1], WRITERS[4]])
@pytest.mark.parametrize("size", [1000, 1 << 20])
def test_however_well_it_compresses_it_comes_a_megabyte_at_a_time(name, compress, size):
    content = b"a" * (4 << 20) + random.Random(0).randbytes(300_000) + b"abc" * (1 << 20)
    chunks = list(decompressed(in_chunks(compress(content) * 2, size), name))
    assert b"".join(chunks) == content * 2
    assert max(map(len, chunks)) <= 2 << 20
