"""Which rows make each step's global batch. Nothing here depends on ranks or workers, or grows with the rows.

Each source is an endless stream of its rows, reshuffled on every pass. The streams are merged by weight, and an epoch
is the next `len(ds)` rows of the result. Without weights the whole split is one source, so an epoch is one pass.
With buckets, a source's stream is itself merged from one stream for each bucket, and a step draws from one bucket.
With lanes, the streams are of whole groups.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from tokenmill.errors import InputError
from tokenmill.loaders.interleave import Interleave
from tokenmill.loaders.shards import Shards
from tokenmill.loaders.shuffle import key_of, shuffled
from tokenmill.ragged import Array, offsets_of

# Rows are worked out for this many steps at once. Buckets take turns at random within a block, so it shapes the order.
_BLOCK = 64
_ROWS, _TURNS = range(2)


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


@dataclass(frozen=True)
class Stream:
    """Items 0 to `size - 1`, pass after pass. Shard `shards[i]` holds the items from `starts[i]`."""

    shards: Sequence[int]
    starts: Array
    key: int | None

    @property
    def size(self) -> int:
        return int(self.starts[-1])

    def draw(self, positions: Array) -> tuple[Array, Array]:
        """For each position of the stream, its item's shard and number there."""
        items = positions % self.size if self.key is None else shuffled(positions, self.size, self.key)
        at = np.searchsorted(self.starts, items, side="right") - 1
        return np.asarray(self.shards)[at], items - self.starts[at]


class Order(ABC):
    def __init__(self, shards: Shards, weights: Mapping[int, float], seed: int | None) -> None:
        """`seed` is None for no shuffle."""
        self._shards, self._seed = shards, seed
        of_source = [shard.source for shard in shards.split.shards]
        self._sources = [[number for number, other in enumerate(of_source) if other == source] for source in weights]
        self._sources = self._sources or [list(range(len(of_source)))]
        self._shares = list(weights.values()) or [1.0]

    @abstractmethod
    def steps_in(self, epoch: int) -> int:
        """The same for every epoch, unless there are both buckets and weights."""

    @abstractmethod
    def walk(self, cursor: Cursor) -> Iterator[Step]:
        """The steps from a cursor on, through epoch after epoch. The split must have rows."""

    def _stream(self, source: int, bucket: int, items_in_shard: Sequence[int]) -> Stream:
        shards = self._sources[source]
        key = None if self._seed is None else key_of(self._seed, _ROWS, source, bucket)
        return Stream(shards, offsets_of(np.array([items_in_shard[shard] for shard in shards], np.int64)), key)


class RowOrder(Order):
    """Every layout without lanes. Without buckets, the split is one bucket."""

    def __init__(
        self, shards: Shards, weights: Mapping[int, float], seed: int | None, sizes: Sequence[int], drop_last: bool
    ) -> None:
        super().__init__(shards, weights, seed)
        self._sizes, self._drop_last = sizes, drop_last
        self._mix = Interleave.of_shares(self._shares)
        in_shards = [shard.bucket_rows or (shard.rows,) for shard in shards.split.shards]
        self._streams = [
            [self._stream(source, bucket, [rows[bucket] for rows in in_shards]) for source in range(len(self._sources))]
            for bucket in range(len(sizes))
        ]
        self._first_rows = np.array(shards.starts)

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
            for number in np.unique(numbers).tolist() if self._shards.split.buckets else ():
                shard, here = self._shards.split.shards[number], numbers == number
                assert shard.order is not None
                items[here] = self._shards.arrays(shard.order)["order"][sum(shard.bucket_rows[:bucket]) + items[here]]
            rows: Array = self._first_rows[numbers] + items
            return rows

        return Interleave(draws.tolist()).merged(first, stop - first, of_source)


class LaneOrder(Order):
    """A step is one row for each lane, and a group's steps stay together and in order."""

    def __init__(self, shards: Shards, weights: Mapping[int, float], seed: int | None) -> None:
        super().__init__(shards, weights, seed)
        every = shards.split.shards
        groups = [shard.groups for shard in every]
        self._streams = [self._stream(source, 0, groups) for source in range(len(self._sources))]
        self._first_groups = offsets_of(np.array(groups, np.int64))
        self._steps = shards.split.rows // shards.lanes
        # Weights are shares of rows, so a source of long groups gives fewer of them.
        rows = [sum(every[number].rows for number in stream.shards) for stream in self._streams]
        parts = zip(self._shares, self._streams, rows, strict=True)
        self._mix = Interleave.of_shares([share * stream.size / size if size else 1 for share, stream, size in parts])

    def steps_in(self, epoch: int) -> int:
        return self._steps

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
            groups: Array = self._first_groups[numbers] + items
            return groups

        for start in count(first, _BLOCK):
            groups = self._mix.merged(start, _BLOCK, of_source)
            numbers = np.searchsorted(self._first_groups, groups, side="right") - 1
            for number, group in zip(numbers.tolist(), (groups - self._first_groups[numbers]).tolist(), strict=True):
                bounds = self._shards.arrays(self._shards.split.shards[number].plan)["groups"]
                yield range(*(self._shards.starts[number] + row for row in bounds[group : group + 2].tolist()))
