"""An epoch's documents in a shuffled order, with one part or one pile in memory at a time.

Each document's place comes from the loaders' computed permutation. One pass over the parts deals the documents to
piles on disk, each for a range of places. Then each pile is read and sorted. The price is one more copy of the ids.
A pile is two files: its documents' ids, and their places and lengths as pairs of int64.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill.core.ragged import Array, Ragged, offsets_of
from tokenmill.core.storage.arrays import buffer_of
from tokenmill.loaders.shuffle import shuffled


def in_shuffled_order(parts: Iterable[Ragged], count: int, piles: int, key: int, scratch: Path) -> Iterator[Ragged]:
    """`count` is the parts' number of documents. The order depends on nothing else but `key`."""
    starts, first = np.arange(piles + 1) * -(-count // piles), 0
    dtypes: dict[int, np.dtype[Any]] = {}
    for part in filter(len, parts):
        places = shuffled(np.arange(first, first + len(part)), count, key)
        first += len(part)
        order = np.argsort(places)
        places, dealt = places[order], part.take(order)
        bounds = np.searchsorted(places, starts)
        for pile in np.flatnonzero(np.diff(bounds)).tolist():
            start, stop = bounds[pile : pile + 2]
            some = dealt.slice(start, stop)
            _append(scratch / f"{pile}.ids", some.values)
            _append(scratch / f"{pile}.index", np.stack([places[start:stop], some.lengths], axis=1))
            dtypes[pile] = some.values.dtype
    for pile, dtype in sorted(dtypes.items()):
        places, lengths = _take(scratch / f"{pile}.index", np.dtype(np.int64)).reshape(-1, 2).T
        yield Ragged(_take(scratch / f"{pile}.ids", dtype), offsets_of(lengths)).take(np.argsort(places))


def _append(path: Path, array: Array) -> None:
    with path.open("ab") as file:
        file.write(buffer_of(array))


def _take(path: Path, dtype: np.dtype[Any]) -> Array:
    array = np.fromfile(path, dtype)
    path.unlink()
    return array
