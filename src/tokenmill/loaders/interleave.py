"""Streams merged in fixed proportions, evenly and with no state, each keeping its own order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tokenmill.core.ragged import Array

_PRECISION = 10**9


@dataclass(frozen=True)
class Interleave:
    """Of every `sum(weights)` positions, stream i has exactly `weights[i]`. Weights [1, 3] give `b a b b`, repeated.

    The first stream takes its positions as Bresenham's line does, and the others share out the rest in the same way.
    """

    weights: Sequence[int]

    @classmethod
    def of_shares(cls, shares: Sequence[float]) -> "Interleave":
        return cls([max(1, round(share / sum(shares) * _PRECISION)) for share in shares])

    def taken(self, positions: int) -> list[int]:
        """How many of the first `positions` positions each stream has."""
        counts, rest = [], sum(self.weights)
        for weight in self.weights:
            counts.append((positions * weight + rest // 2) // rest if weight else 0)
            positions -= counts[-1]
            rest -= weight
        return counts

    def merged(self, start: int, count: int, items: Callable[[int, Array], Array]) -> Array:
        """`count` items of the merged stream, from `start` on. `items(i, positions)` gives those of stream i."""
        merged, free, rest = np.empty(count, np.int64), np.arange(count), sum(self.weights)
        for stream, weight in enumerate(self.weights):
            if weight:
                # Only Python's integers hold `start * weight`; what is left after the division fits numpy's.
                first, phase = divmod(start * weight + rest // 2, rest)
                taken = (phase + np.arange(len(free) + 1) * weight) // rest
                mine = taken[1:] > taken[:-1]
                if taken[-1]:
                    merged[free[mine]] = items(stream, first + np.arange(taken[-1]))
                free, start, rest = free[~mine], start - first, rest - weight
        return merged
