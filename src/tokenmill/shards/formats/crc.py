"""The kernel that frames TFRecord records: each one's length and its two masked CRC-32C checksums.

The checksum takes eight bytes a step: with the CPU's own instruction where numba compiles for SSE4.2, and otherwise
with eight tables, of which table k gives the effect of a byte that has k more bytes after it.
"""

import numpy as np

from tokenmill.core.kernels import allocating_kernel, crc32c_of_word
from tokenmill.core.ragged import Array

HEADER, FOOTER = 12, 4

_POLYNOMIAL = 0x82F63B78
_MASK_DELTA = 0xA282EAD8
_ALL = 0xFFFFFFFF


def _tables() -> Array:
    tables = np.empty((8, 256), np.int64)
    crc = np.arange(256)
    for table in tables:
        for _ in range(8):
            crc = crc >> 1 ^ (crc & 1) * _POLYNOMIAL
        table[:] = crc
    return tables.astype(np.uint32)


_TABLES = _tables()


def _by_tables(crc: int, data: Array, at: int) -> int:
    result = 0
    for byte in range(8):
        result ^= _TABLES[7 - byte, np.uint8(data[np.uint64(at + byte)] ^ crc >> 8 * byte)]
    return result


_eight_bytes = crc32c_of_word(otherwise=_by_tables)


@allocating_kernel
def _masked_crc(data: Array, start: int, stop: int) -> int:
    crc = _ALL
    words_end = stop - (stop - start) % 8
    for at in range(start, words_end, 8):
        crc = _eight_bytes(crc, data, at)
    for at in range(words_end, stop):
        crc = _TABLES[0, (crc ^ data[at]) & 0xFF] ^ crc >> 8
    crc ^= _ALL
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & _ALL


@allocating_kernel
def _put(out: Array, start: int, stop: int, value: int) -> None:
    for at in range(start, stop):
        out[at] = value & 0xFF
        value >>= 8


@allocating_kernel
def seal(out: Array, offsets: Array) -> None:
    """Fill in the header and the footer of each record `out[offsets[i]:offsets[i + 1]]`, whose payload is in place."""
    for record in range(len(offsets) - 1):
        start, stop = offsets[record], offsets[record + 1]
        _put(out, start, start + 8, stop - start - HEADER - FOOTER)
        _put(out, start + 8, start + HEADER, _masked_crc(out, start, start + 8))
        _put(out, stop - FOOTER, stop, _masked_crc(out, start + HEADER, stop - FOOTER))
