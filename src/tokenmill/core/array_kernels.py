"""Loops over many ids or bytes that NumPy runs several times as slowly. Callers use them only if `numba_is_loaded`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.core.kernels import (
    BYTE_LANES,
    bytes_between,
    get,
    inlined,
    kernel,
    load64,
    put,
    read_only,
    store64,
    trailing_zeros,
)


def copy_spans(
    source: NDArray[Any], starts: NDArray[Any], lengths: NDArray[Any], target: NDArray[Any], targets: NDArray[Any]
) -> None:
    """`ragged.copy_spans` for contiguous arrays of one type."""
    starts, lengths, targets = (source.itemsize * array.astype(np.int64) for array in (starts, lengths, targets))
    if not len(starts) == len(lengths) == len(targets):
        raise IndexError("Every span needs a start, a length and a target.")
    if not _copy(read_only(source.view(np.uint8), np.uint8), starts, lengths, target.view(np.uint8), targets):
        raise IndexError("A span reaches outside its array.")


def mark(ids: NDArray[Any], seen: NDArray[Any]) -> None:
    """`seen[ids] = True`."""
    if not _mark(read_only(ids, ids.dtype.type), seen):
        raise IndexError("An id is outside the vocabulary.")


def count_characters(data: NDArray[Any], offsets: NDArray[Any]) -> NDArray[Any]:
    """The code points of each row of UTF-8."""
    counts = np.empty(len(offsets) - 1, np.int64)
    _count_characters(read_only(data, np.uint8), read_only(offsets, np.int64), counts)
    return counts


def places_of(byte: int, data: NDArray[Any]) -> NDArray[Any]:
    """`np.flatnonzero(data == byte)`."""
    places = np.empty(len(data), np.int64)  # unused pages cost nothing
    return places[: _find(byte, read_only(data, np.uint8), places)]


@kernel
def _copy(
    source: NDArray[Any], starts: NDArray[Any], lengths: NDArray[Any], target: NDArray[Any], targets: NDArray[Any]
) -> bool:
    for span in range(len(lengths)):
        start, size, into = get(starts, span), get(lengths, span), get(targets, span)
        if size and (min(start, size, into) < 0 or start + size > len(source) or into + size > len(target)):
            return False
        for word in range(size // 8):
            store64(target, into + 8 * word, load64(source, start + 8 * word))
        for at in range(size - size % 8, size):
            put(target, into + at, get(source, start + at))
    return True


@kernel
def _mark(ids: NDArray[Any], seen: NDArray[Any]) -> bool:
    for at in range(len(ids)):
        if not 0 <= get(ids, at) < len(seen):
            return False
        put(seen, get(ids, at), 1)
    return True


@kernel
def _count_characters(data: NDArray[Any], offsets: NDArray[Any], counts: NDArray[Any]) -> None:
    """Every byte starts a character, but for those from 0x80 to 0xBF."""
    for row in range(len(counts)):
        start, stop = get(offsets, row), get(offsets, row + 1)
        count = stop - start
        for at in range(start, stop, BYTE_LANES):
            count -= _count_bits(_bytes_before(data, at, stop, 0x80, 0xBF))
        put(counts, row, count)


@kernel
def _find(byte: int, data: NDArray[Any], places: NDArray[Any]) -> int:
    count = 0
    for at in range(0, len(data), BYTE_LANES):
        found = _bytes_before(data, at, len(data), byte, byte)
        while found:
            put(places, count, at + trailing_zeros(found))
            count, found = count + 1, found & found - 1
    return count


@inlined
def _bytes_before(data: NDArray[Any], at: int, stop: int, low: int, high: int) -> int:
    """`bytes_between`, without the bytes from `stop` on."""
    if at + BYTE_LANES <= len(data):
        found = bytes_between(data, at, low, high)
        return found if at + BYTE_LANES <= stop else found & (1 << stop - at) - 1
    found = 0
    for lane in range(stop - at):
        found |= (low <= get(data, at + lane) <= high) << lane
    return found


@inlined
def _count_bits(word: int) -> int:
    """LLVM knows this loop, and makes one instruction of it."""
    count = 0
    while word:
        count, word = count + 1, word & word - 1
    return count
