"""Weighted sources as one fixed list of rows, for a trainer that does its own shuffling."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from fractions import Fraction
from itertools import accumulate

from tokenmill.loaders.shards import Shards


def mixed_counts(sizes: list[int], weights: list[float]) -> list[int]:
    """The fewest rows in these proportions that hold all of each source. Sizes [10, 2] at 1 to 1 give [10, 10]."""
    exact = [Fraction(str(weight)) for weight in weights]  # 0.1 is a tenth
    shares = [weight / sum(exact) for weight in exact]
    total = math.ceil(max(size / share for size, share in zip(sizes, shares, strict=True)))
    counts = [math.floor(total * share) for share in shares]
    # What rounding leaves over goes first to sources that repeat anyway.
    order = sorted(range(len(sizes)), key=lambda at: (counts[at] == sizes[at], counts[at] - total * shares[at]))
    for at in order[: total - sum(counts)]:
        counts[at] += 1
    return counts


class Mixture:
    """The sources one after another, each stretched evenly to its count. Without weights, the rows as they are."""

    def __init__(self, shards: Shards, weights: Mapping[int, float]) -> None:
        firsts = [0, *accumulate(page.rows for page in shards.pages)]
        runs = [
            [(first, page.rows) for first, page in zip(firsts, shards.pages, strict=False) if page.source == source]
            for source in weights
        ] or [[(0, shards.split.rows)]]
        self._first_rows = [[first for first, _ in some] for some in runs]
        self._run_starts = [[0, *accumulate(rows for _, rows in some)] for some in runs]
        sizes = [starts[-1] for starts in self._run_starts]
        self._starts = [0, *accumulate(mixed_counts(sizes, list(weights.values())) if weights else sizes)]

    def __len__(self) -> int:
        return self._starts[-1]

    def row(self, position: int) -> int:
        length = self._starts[-1]
        if not -length <= position < length:
            raise IndexError(f"There is no row {position:,}: there are {length:,}, counted from 0.")
        position %= length
        source = bisect_right(self._starts, position) - 1
        start, stop, run_starts = self._starts[source], self._starts[source + 1], self._run_starts[source]
        item = (position - start) * run_starts[-1] // (stop - start)
        run = bisect_right(run_starts, item) - 1
        return self._first_rows[source][run] + item - run_starts[run]
