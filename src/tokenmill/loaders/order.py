"""Which rows make each step's global batch. Nothing here depends on ranks or workers, or grows with the rows.

Each source is an endless stream of its rows, reshuffled on every pass. The streams are merged by weight, and an epoch
is the next `len(ds)` rows of the result. Without weights the whole split is one source, so an epoch is one pass.
With buckets, a source's stream is itself merged from one stream for each bucket, and a step draws from one bucket.
With lanes, the streams are of whole groups.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Array, offsets_of
from tokenmill.loaders.shards import Shards
from tokenmill.loaders.shuffle import key_of, shuffled
from tokenmill.loaders.streams import BlockStream, Stream, alike
from tokenmill.loaders.tracks import along_tracks, track_count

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


# Rows are worked out for this many steps at once. Buckets take turns at random within a block, so it shapes the order.
_BLOCK = 64
_ROWS, _TURNS, _SHARDS = range(3)
_GROUP_BITS = 32  # a shard's number and a group's are merged as one integer


class Cursor(NamedTuple):
    """The step that comes next. With lanes, also how many groups have ended, and the step within the current one."""

    epoch: int = 0
    step: int = 0
    group: int = 0
    group_step: int = 0


class Step(NamedTuple):
    rows: Array
    after: Cursor
    reset: bool | None = None


class Order(ABC):
    """The order of a split's rows. `seed` is None for no shuffle. One in `blocks` goes shard by shard."""

    def __init__(self, shards: Shards, weights: Mapping[int, float], seed: int | None, blocks: bool) -> None:
        self._shards, self._seed, self._blocks = shards, seed, blocks
        pages = shards.pages
        self._sources = [[at for at, page in enumerate(pages) if page.source == source] for source in weights]
        self._sources = self._sources or [list(range(len(pages)))]
        self._shares = list(weights.values()) or [1.0]

    @abstractmethod
    def steps_in(self, epoch: int) -> int:
        """The same for every epoch, unless there are both buckets and weights."""

    @abstractmethod
    def walk(self, cursor: Cursor) -> Iterator[Step]:
        """The steps from a cursor on, through epoch after epoch. The split must have rows."""

    def start_of(self, epoch: int) -> Cursor:
        return Cursor(epoch)

    def _stream(self, source: int, bucket: int, counted: str) -> Stream:
        """Its items are what the shards count as `rows`, `groups` or `bucket_rows`."""
        shards, pages = self._shards, self._sources[source]
        sums = [getattr(shards.pages[page], counted) for page in pages]
        sizes = [some[bucket] for some in sums] if counted == "bucket_rows" else sums
        firsts = [shards.first_shards[page] for page in pages]
        counts = partial(_counts, shards, pages, counted, bucket)
        if self._seed is None:
            return Stream(firsts, sizes, counts, None)
        key = key_of(self._seed, _ROWS, source, bucket)
        if self._blocks:
            return BlockStream(firsts, sizes, counts, key, key_of(self._seed, _SHARDS, source))
        return Stream(firsts, sizes, counts, key)


def _counts(shards: Shards, pages: Sequence[int], counted: str, bucket: int, at: int) -> Array:
    counts = shards.counts(pages[at], counted)
    return counts[:, bucket] if counted == "bucket_rows" else counts


class RowOrder(Order):
    """Every layout without lanes. Without buckets, the split is one bucket."""

    def __init__(
        self,
        shards: Shards,
        weights: Mapping[int, float],
        seed: int | None,
        blocks: bool,
        sizes: Sequence[int],
        drop_last: bool,
    ) -> None:
        super().__init__(shards, weights, seed, blocks)
        self._sizes, self._drop_last = sizes, drop_last
        self._mix = Interleave.of_shares(self._shares)
        counted = "bucket_rows" if shards.split.buckets else "rows"
        self._streams = [
            [self._stream(source, bucket, counted) for source in range(len(self._sources))]
            for bucket in range(len(sizes))
        ]

    def steps_in(self, epoch: int) -> int:
        return sum(self._bucket_steps(self._drawn(epoch + 1) - self._drawn(epoch)))

    def walk(self, cursor: Cursor) -> Iterator[Step]:
        first = cursor.step
        for epoch in count(cursor.epoch):
            before = self._drawn(epoch)
            draws = self._drawn(epoch + 1) - before
            steps = self._bucket_steps(draws)
            total = sum(steps)
            if not total:
                raise InputError("drop_last leaves no batch: too few rows. Turn it off, or make batches smaller.")
            for start in range(first - first % _BLOCK, total, _BLOCK):
                for step, rows in enumerate(self._block(epoch, start, steps, before, draws), start):
                    if step >= first:
                        yield Step(rows, Cursor(epoch, step + 1) if step + 1 < total else Cursor(epoch + 1))
            first = 0

    def _drawn(self, epoch: int) -> Array:
        """[buckets, sources]: the rows drawn from each stream before an epoch."""
        by_source = self._mix.taken(epoch * self._shards.split.rows)
        sizes = [[streams[source].size for streams in self._streams] for source in range(len(by_source))]
        return np.array([Interleave(size).taken(rows) for size, rows in zip(sizes, by_source, strict=True)]).T

    def _bucket_steps(self, draws: Array) -> list[int]:
        pairs = zip(draws.sum(axis=1).tolist(), self._sizes, strict=True)
        return [rows // size if self._drop_last else -(-rows // size) for rows, size in pairs]

    def _block(self, epoch: int, start: int, steps: list[int], before: Array, draws: Array) -> list[Array]:
        """The rows of each step of the block that begins at step `start`."""
        done, until = self._turns(steps, start), self._turns(steps, min(start + _BLOCK, sum(steps)))
        batches = {}
        for bucket in np.flatnonzero(until > done).tolist():
            size = self._sizes[bucket]
            first, stop = int(done[bucket]) * size, min(int(until[bucket]) * size, int(draws[bucket].sum()))
            rows = self._rows(bucket, first, stop, before[bucket], draws[bucket])
            batches[bucket] = iter([rows[at : at + size] for at in range(0, len(rows), size)])
        turns = np.repeat(np.arange(len(steps)), until - done)
        if self._seed is not None and len(batches) > 1:
            turns = turns[shuffled(np.arange(len(turns)), len(turns), key_of(self._seed, _TURNS, epoch, start))]
        return [next(batches[bucket]) for bucket in turns.tolist()]

    def _turns(self, steps: list[int], step: int) -> Array:
        """How many of an epoch's first steps each bucket has. A shuffle spreads a bucket's over the whole epoch."""
        if self._seed is None:
            return np.diff(np.minimum(offsets_of(np.array(steps)), step))
        return np.array(Interleave(steps).taken(step))

    def _rows(self, bucket: int, first: int, stop: int, before: Array, draws: Array) -> Array:
        """A range of the rows that an epoch draws from a bucket."""

        def of_source(source: int, positions: Array) -> Array:
            numbers, items = self._streams[bucket][source].draw(before[source] + positions)
            for number, here in alike(numbers) if self._shards.split.buckets else ():
                shard = self._shards.split.shards[number]
                assert shard.order is not None
                items[here] = self._shards.arrays(shard.order)["order"][sum(shard.bucket_rows[:bucket]) + items[here]]
            rows: Array = self._shards.first_rows(numbers) + items
            return rows

        line = partial(Interleave(draws.tolist()).merged, items=of_source)
        if not self._blocks:
            return line(first, stop - first)
        tracks = track_count(len(self._shards.split.shards))
        return along_tracks(first, stop, rows=int(draws.sum()), batch=self._sizes[bucket], tracks=tracks, line=line)


class LaneOrder(Order):
    """A step is one row for each lane, and a group's steps stay together and in order."""

    def __init__(self, shards: Shards, weights: Mapping[int, float], seed: int | None, blocks: bool) -> None:
        super().__init__(shards, weights, seed, blocks)
        self._streams = [self._stream(source, 0, "groups") for source in range(len(self._sources))]
        self._steps = shards.split.rows // shards.lanes
        # Weights are shares of rows, so a source of long groups gives fewer of them.
        rows = [sum(shards.pages[page].rows for page in pages) for pages in self._sources]
        parts = zip(self._shares, self._streams, rows, strict=True)
        self._mix = Interleave.of_shares([share * stream.size / size if size else 1 for share, stream, size in parts])

    def steps_in(self, epoch: int) -> int:
        return self._steps

    def start_of(self, epoch: int) -> Cursor:
        """With weights, a walk from the very start may be at another group by then."""
        return Cursor(epoch, group=epoch * sum(stream.size for stream in self._streams))

    def walk(self, cursor: Cursor) -> Iterator[Step]:
        lanes = self._shards.lanes
        taken, first = cursor.epoch * self._steps + cursor.step, cursor.group_step
        for group, rows in enumerate(self._groups(cursor.group), cursor.group):
            steps = len(rows) // lanes
            for step in range(first, steps):
                taken += 1
                position = (group, step + 1) if step + 1 < steps else (group + 1, 0)
                after = Cursor(*divmod(taken, self._steps), *position)
                yield Step(rows.start + step * lanes + np.arange(lanes), after, reset=step == 0)
            first = 0

    def _groups(self, first: int) -> Iterator[range]:
        """The rows of each group, from a position of the merged stream on."""

        def of_source(source: int, positions: Array) -> Array:
            numbers, items = self._streams[source].draw(positions)
            groups: Array = numbers << _GROUP_BITS | items
            return groups

        for start in count(first, _BLOCK):
            numbers, groups = np.divmod(self._mix.merged(start, _BLOCK, of_source), 1 << _GROUP_BITS)
            first_rows = self._shards.first_rows(numbers)
            for number, group, first_row in zip(numbers.tolist(), groups.tolist(), first_rows.tolist(), strict=True):
                bounds = self._shards.arrays(self._shards.split.shards[number].plan)["groups"]
                yield range(*(first_row + row for row in bounds[group : group + 2].tolist()))
