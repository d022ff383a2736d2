"""The order of rows in buckets. A source's stream is merged from one stream for each bucket."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Array, offsets_of
from tokenmill.loaders.draws import Shuffle
from tokenmill.loaders.items import Items
from tokenmill.loaders.mix import Interleave, Shares, Stretch
from tokenmill.loaders.order.base import BLOCK, NO_BATCH, Cursor, Order, Step, Stop, runs_of
from tokenmill.loaders.shards import Shards
from tokenmill.loaders.shuffle import shuffled
from tokenmill.loaders.state import Continued
from tokenmill.loaders.streams import alike, turn_key
from tokenmill.loaders.tracks import along_tracks, taken_along_tracks, track_count


class BucketOrder(Order):
    """A step has rows of one bucket, and so many as that bucket's entry of `sizes` says."""

    def __init__(
        self,
        shards: Shards,
        shares: Shares,
        shuffle: Shuffle,
        sizes: Sequence[int],
        drop_last: bool,
        continued: Continued | None,
    ) -> None:
        super().__init__(shards, shares, replace(shuffle, turns=shuffle.blocks and bool(continued)), continued)
        self._sizes, self._drop_last, self._rows = sizes, drop_last, Items(shards)
        self._draws = list(map(self._draws_of, self._items))
        self._stored = [Interleave([items.size(pages) for items in self._items]) for pages in self._sources]
        self._tracks = track_count(len(shards.split.shards)) if shuffle.blocks and not continued else None
        self._start, self._had = 0, [[0] * len(sizes)] * len(self._sources)
        if continued:
            self._start, self._had = continued.position, continued.had
            epoch, position = divmod(self._start, self.mix.rows)
            self.first = Cursor(epoch, continued.epoch_steps if position else 0)
            if self.steps_in(epoch) == self.first.step:
                self.first = Cursor(epoch + 1)

    def steps_in(self, epoch: int) -> int:
        return self._first_step(epoch) + sum(self._bucket_steps(self._drawn(epoch + 1) - self._drawn(epoch)))

    def walk(self, cursor: Cursor) -> Iterator[Step]:
        first = cursor.step - self._first_step(cursor.epoch)
        for epoch in count(cursor.epoch):
            before = self._drawn(epoch)
            draws = self._drawn(epoch + 1) - before
            steps = self._bucket_steps(draws)
            total, next_step = sum(steps), self._first_step(epoch) + 1
            if not total:
                raise InputError(NO_BATCH)
            for start in range(first - first % BLOCK, total, BLOCK):
                for step, rows in enumerate(self._block(epoch, start, steps, before, draws), start):
                    if step >= first:
                        yield Step(rows, Cursor(epoch, next_step + step) if step + 1 < total else Cursor(epoch + 1))
            first = 0

    def advance(self, cursor: Cursor, steps: int) -> Cursor:
        epoch, step = cursor.epoch, cursor.step + steps
        while step >= (total := self.steps_in(epoch)):
            if not total:
                raise InputError(NO_BATCH)
            epochs = step // total if len(self._sources) == 1 and not self.continued else 1
            epoch, step = epoch + epochs, step - epochs * total
        return Cursor(epoch, step)

    def stop_at(self, cursor: Cursor) -> Stop:
        epoch, step = cursor.epoch, cursor.step - self._first_step(cursor.epoch)
        if not step and cursor > self.first:  # the end of the epoch before, from which drop_last may have left rows
            epoch, step = epoch - 1, self.steps_in(epoch - 1) - self._first_step(epoch - 1)
        before = self._drawn(epoch)
        draws = self._drawn(epoch + 1) - before
        steps, start = self._bucket_steps(draws), step - step % BLOCK
        in_block = np.bincount(self._buckets_of_block(epoch, start, steps)[: step - start], minlength=len(steps))
        runs, left = [], 0
        for bucket, done in enumerate((self._turns(steps, start) + in_block).tolist()):
            line, rows, size = Interleave(draws[bucket].tolist()), int(draws[bucket].sum()), self._sizes[bucket]
            taken = [(0, min(done * size, rows))]
            if self._tracks and done * size < rows:
                taken = taken_along_tracks(done, rows=rows, batch=size, tracks=self._tracks)
            ends = [[(before[bucket] + line.taken(end)).tolist() for end in track] for track in taken]
            runs.append(runs_of([(starts, stops) for starts, stops in ends]))
            left += max(rows - done * size, 0)
        return Stop(max((epoch + 1) * self.mix.rows - left, self._start), self._steps_until(cursor), runs, {})

    def _first_step(self, epoch: int) -> int:
        return self.first.step if epoch == self.first.epoch else 0

    def _drawn(self, epoch: int) -> Array:
        """[buckets, sources]: the rows drawn from each stream before an epoch, in this order.

        A source's rows come from its buckets in proportion. Those that an earlier order has left behind catch up.
        """
        ends = self.mix.taken(self._start), self.mix.taken(max(epoch * self.mix.rows, self._start))
        drawn = [
            stored.taken(sum(had) + stop - start) if stop > start else had
            for stored, had, start, stop in zip(self._stored, self._had, *ends, strict=True)
        ]
        since: Array = np.maximum(np.array(drawn) - self._had, 0).T
        return since

    def _bucket_steps(self, draws: Array) -> list[int]:
        pairs = zip(draws.sum(axis=1).tolist(), self._sizes, strict=True)
        return [rows // size if self._drop_last else -(-rows // size) for rows, size in pairs]

    def _block(self, epoch: int, start: int, steps: list[int], before: Array, draws: Array) -> list[Array]:
        """The rows of each step of the block that begins at step `start`."""
        done, buckets, batches = self._turns(steps, start), self._buckets_of_block(epoch, start, steps).tolist(), {}
        for bucket in set(buckets):
            size = self._sizes[bucket]
            first = int(done[bucket]) * size
            stop = min(first + buckets.count(bucket) * size, int(draws[bucket].sum()))
            rows = self._rows_of(bucket, first, stop, before[bucket], draws[bucket])
            batches[bucket] = iter([rows[at : at + size] for at in range(0, len(rows), size)])
        return [next(batches[bucket]) for bucket in buckets]

    def _buckets_of_block(self, epoch: int, start: int, steps: list[int]) -> Array:
        counts = self._turns(steps, min(start + BLOCK, sum(steps))) - self._turns(steps, start)
        buckets: Array = np.repeat(np.arange(len(steps)), counts)
        if (seed := self._shuffle.seed) is not None and np.count_nonzero(counts) > 1:
            buckets = buckets[shuffled(np.arange(len(buckets)), len(buckets), turn_key(seed, epoch, start))]
        return buckets

    def _turns(self, steps: list[int], step: int) -> Array:
        """How many of an epoch's first steps each bucket has. A shuffle spreads a bucket's over the whole epoch."""
        if self._shuffle.seed is None:
            return np.diff(np.minimum(offsets_of(np.array(steps)), step))
        return np.array(Interleave(steps).taken(step))

    def _rows_of(self, bucket: int, first: int, stop: int, before: Array, draws: Array) -> Array:
        """A range of the rows that an epoch draws from a bucket."""
        line, size = Stretch(before.tolist(), draws.tolist(), range(len(draws))).draws, self._sizes[bucket]
        if self._tracks:
            coded = along_tracks(first, stop, rows=int(draws.sum()), batch=size, tracks=self._tracks, line=line)
        else:
            coded = line(first, stop - first)
        numbers, items = self._items[bucket].locate(self._draws[bucket].in_steps(coded, np.arange(len(coded)) // size))
        for number, here in alike(numbers):
            shard = self._shards.split.shards[number]
            assert shard.order is not None
            items[here] = self._shards.arrays(shard.order)["order"][sum(shard.bucket_rows[:bucket]) + items[here]]
        rows: Array = self._rows.firsts(numbers) + items
        return rows
