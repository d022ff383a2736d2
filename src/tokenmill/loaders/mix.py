"""Which source each position of a training run draws from. It is all arithmetic on counts, and knows no shard.

A mix numbers each source's draws from 0, through all phases and epochs. Which row a draw gives is up to `Draws`.
Any position, and the position of any draw, costs a few operations for each source, however long the run is.
"""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from tokenmill.core.frozen import Frozen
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
        total = sum(shares)
        return cls([max(1, round(share / total * _PRECISION)) if share else 0 for share in shares])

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
        counting = np.arange(count + 1, dtype=np.int64 if (count + 1) * rest < 2**63 else object)
        for stream, weight in enumerate(self.weights):
            if weight:
                # Only Python's integers hold `start * weight`; what is left after the division fits numpy's.
                first, phase = divmod(start * weight + rest // 2, rest)
                if mine := (phase + len(free) * weight) // rest:
                    taken = (phase + counting[: len(free) + 1] * weight) // rest
                    is_mine = taken[1:] > taken[:-1]
                    merged[free[is_mine]] = items(stream, first + np.arange(mine))
                    free = free[~is_mine]
                start, rest = start - first, rest - weight
        return merged

    def at(self, position: int) -> tuple[int, int]:
        """The stream that has a position, and which of its items that is."""
        rest = sum(self.weights)
        for stream, weight in enumerate(self.weights):
            taken, phase = divmod(position * weight + rest // 2, rest)
            if phase + weight >= rest:
                return stream, taken
            position, rest = position - taken, rest - weight
        raise AssertionError("The last stream with a weight has every position that is left.")

    def position_of(self, stream: int, item: int) -> int:
        """The inverse of `at`."""
        rest, weight = sum(self.weights[stream:]), self.weights[stream]
        position = ((item + 1) * rest - rest // 2 - 1) // weight
        for earlier in reversed(self.weights[:stream]):
            position = (position * (rest + earlier) + (rest + earlier) // 2) // rest
            rest += earlier
        return position


class Stretch:
    """One phase of one epoch. Source i has `counts[i]` of its rows, evenly spread, from its draw `before[i]` on.

    The sources choose their positions in the order of `turns`.
    """

    def __init__(self, before: Sequence[int], counts: Sequence[int], turns: Sequence[int]) -> None:
        self.before, self.counts, self._turns = before, counts, turns
        self._interleave = Interleave([counts[source] for source in turns])

    def taken(self, positions: int) -> list[int]:
        taken = dict(zip(self._turns, self._interleave.taken(positions), strict=True))
        return [before + taken[source] for source, before in enumerate(self.before)]

    def draws(self, start: int, count: int) -> Array:
        def coded(turn: int, items: Array) -> Array:
            draws: Array = (self.before[self._turns[turn]] + items) * len(self.before) + self._turns[turn]
            return draws

        return self._interleave.merged(start, count, coded)

    def draw_at(self, position: int) -> int:
        turn, item = self._interleave.at(position)
        return (self.before[self._turns[turn]] + item) * len(self.before) + self._turns[turn]

    def position_of(self, source: int, draw: int) -> int:
        return self._interleave.position_of(self._turns.index(source), draw - self.before[source])


class Mix(ABC):
    """Epoch after epoch of the same phases, which have so many rows.

    A draw is given as one integer: its number times the number of sources, plus its source.
    """

    def __init__(self, phase_rows: Sequence[int], streams: Sequence[int]) -> None:
        self.starts = [0, *accumulate(phase_rows)]
        self.rows = self.starts[-1]
        self.streams = streams
        """For each source, the number from which its shuffle is keyed."""
        self._latest: tuple[tuple[int, int], Stretch] | None = None

    @abstractmethod
    def _stretch_of(self, epoch: int, phase: int) -> Stretch: ...

    def stretch(self, epoch: int, phase: int) -> Stretch:
        latest = self._latest
        if latest is None or latest[0] != (epoch, phase):
            latest = self._latest = (epoch, phase), self._stretch_of(epoch, phase)
        return latest[1]

    def taken(self, position: int) -> list[int]:
        """How many draws each source has had before a position of the whole run."""
        if not self.rows:
            return [0] * len(self.streams)
        epoch, position = divmod(position, self.rows)
        phase = bisect_right(self.starts, position) - 1
        return self.stretch(epoch, phase).taken(position - self.starts[phase])

    def draws(self, epoch: int, start: int, count: int) -> Array:
        """Those of some consecutive positions of an epoch."""
        pieces, stop = [np.zeros(0, np.int64)], start + count
        while start < stop:
            phase = bisect_right(self.starts, start) - 1
            end = min(stop, self.starts[phase + 1])
            pieces.append(self.stretch(epoch, phase).draws(start - self.starts[phase], end - start))
            start = end
        return np.concatenate(pieces)

    def draw_at(self, epoch: int, position: int) -> int:
        phase = bisect_right(self.starts, position) - 1
        return self.stretch(epoch, phase).draw_at(position - self.starts[phase])


class Weighted(Mix):
    """Plain weights: one phase, as long as the split. What rounding takes from a source, a later epoch gives back."""

    def __init__(self, rows: int, weights: Sequence[float]) -> None:
        super().__init__([rows], list(accumulate((weight > 0 for weight in weights[:-1]), initial=0)))
        self._shares = Interleave.of_shares(weights)

    def _stretch_of(self, epoch: int, phase: int) -> Stretch:
        before, after = self._shares.taken(epoch * self.rows), self._shares.taken((epoch + 1) * self.rows)
        return Stretch(before, [stop - start for start, stop in zip(before, after, strict=True)], range(len(before)))


class Phased(Mix):
    """Each phase has a count of rows for each source. The phases that are `earlier` have been drawn once already."""

    def __init__(self, phases: Sequence[Sequence[int]], earlier: Sequence[Sequence[int]] = ()) -> None:
        super().__init__(list(map(sum, phases)), range(len(phases[0])))
        self._phases, self._before = phases, [list(map(sum, zip([0] * len(phases[0]), *earlier, strict=True)))]
        for counts in phases:
            self._before.append(list(map(sum, zip(self._before[-1], counts, strict=True))))

    def _stretch_of(self, epoch: int, phase: int) -> Stretch:
        counts, sums = self._phases[phase], zip(self._before[0], self._before[phase], self._before[-1], strict=True)
        # With the largest first, the rounding of one source hardly disturbs those after it.
        turns = sorted(range(len(counts)), key=lambda source: -counts[source])
        return Stretch([before + epoch * (last - first) for first, before, last in sums], counts, turns)


class Completing(Mix):
    """An epoch has each source's rows once, but from `start` on, the first goes by the rows that each `owes`."""

    def __init__(self, sizes: Sequence[int], start: int, owes: Sequence[int]) -> None:
        super().__init__([start, sum(sizes) - start], range(len(sizes)))
        head = Interleave(sizes).taken(start)
        tail = [size - count for size, count in zip(sizes, head, strict=True)]
        first = [head, Interleave(owes).taken(self.rows - start) if any(owes) else tail]
        self._first, self._later = Phased(first), Phased([head, tail], first)

    def _stretch_of(self, epoch: int, phase: int) -> Stretch:
        return self._later.stretch(epoch - 1, phase) if epoch else self._first.stretch(0, phase)


class Shares(Frozen):
    """How a loader shares its rows among the sources, which go by name. A loader's state has these keys."""

    weights: dict[str, float] = {}
    mix: list[dict[str, int]] | None = None
    """The rows of each phase."""
    phase: int | None = None
    """The one phase that is read."""

    @classmethod
    def in_settings(cls, settings: Mapping[str, Any]) -> "Shares":
        return cls.model_validate({name: settings[name] for name in cls.model_fields if name in settings})

    @property
    def is_mixed(self) -> bool:
        return bool(self.weights or self.mix)

    @property
    def rows_before(self) -> int:
        """Those of the phases before the one that is read."""
        return sum(sum(phase.values()) for phase in (self.mix or [])[: self.phase or 0])

    def among(self, sizes: Mapping[str, int]) -> Mix:
        """The mix of the sources that have so many rows. Without weights, an epoch has each one's rows once."""
        if self.weights:
            return Weighted(sum(sizes.values()), [self.weights.get(name, 0) for name in sizes])
        phases = [[phase.get(name, 0) for name in sizes] for phase in self.mix or [dict(sizes)]]
        return Phased(phases) if self.phase is None else Phased([phases[self.phase]], phases[: self.phase])
