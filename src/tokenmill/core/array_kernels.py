"""Two loops over many ids that NumPy runs several times as slowly. Callers use them only if `numba_is_loaded`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.core.kernels import get, kernel, load64, put, read_only, store64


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
