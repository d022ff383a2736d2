"""An epoch's documents in a shuffled order, with one part or one pile in memory at a time.

Each document's place comes from the loaders' computed permutation. One pass over the parts deals the documents to
piles on disk, each for a range of places. Then each pile is read and sorted. The price is one more copy of the ids.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from tokenmill.loaders.shuffle import shuffled
from tokenmill.ragged import Ragged, offsets_of


def in_shuffled_order(parts: Iterable[Ragged], count: int, piles: int, key: int, scratch: Path) -> Iterator[Ragged]:
    """`count` is the parts' number of documents. The order depends on nothing else but `key`."""
    per_pile, first = -(-count // piles), 0
    deals: defaultdict[int, int] = defaultdict(int)
    for part in filter(len, parts):
        places = shuffled(np.arange(first, first + len(part)), count, key)
        first += len(part)
        order = np.argsort(places)
        places, dealt = places[order], part.take(order)
        for pile, (start, stop) in enumerate(pairwise(np.searchsorted(places, np.arange(piles + 1) * per_pile))):
            if start < stop:
                some = dealt.slice(start, stop)
                with (scratch / f"pile-{pile}").open("ab") as file:
                    for array in (places[start:stop], some.lengths, some.values):
                        np.save(file, array)
                deals[pile] += 1
    for pile in sorted(deals):
        yield _sorted_pile(scratch / f"pile-{pile}", deals[pile])


def _sorted_pile(path: Path, deals: int) -> Ragged:
    with path.open("rb") as file:
        arrays = [np.load(file) for _ in range(3 * deals)]
    path.unlink()
    places, lengths, values = (np.concatenate(arrays[at::3]) for at in range(3))
    del arrays
    return Ragged(values, offsets_of(lengths)).take(np.argsort(places))
