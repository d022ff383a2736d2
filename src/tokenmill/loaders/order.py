"""Which rows make each step's global batch. Nothing here depends on ranks or workers, or grows with the rows.

Each source is an endless stream of its rows, reshuffled on every pass. A mix merges the streams. With plain weights
an epoch is the next `len(ds)` rows of the result. Without any the whole split is one source, so an epoch is one pass.
With buckets, a source's stream is itself merged from one stream for each bucket, and a step draws from one bucket.
With lanes, the streams are of whole groups.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Array, offsets_of
from tokenmill.loaders.draws import Draws, Passes, Shuffle
from tokenmill.loaders.mix import Interleave, Phased, Shares
from tokenmill.loaders.shards import Shards
from tokenmill.loaders.shuffle import shuffled
from tokenmill.loaders.state import Continued
from tokenmill.loaders.streams import BlockStream, Stream, alike, row_key, shard_key, turn_key
from tokenmill.loaders.tracks import along_tracks, step_along_tracks, track_count

# Rows are worked out for this many steps at once. Buckets take turns at random within a block, so it shapes the order.
_BLOCK = 64
# Without buckets it shapes nothing, and grows from the first of these many rows to the second.
_FEWEST_AT_ONCE, _MOST_AT_ONCE = 1 << 12, 1 << 15
_GROUP_BITS = 32  # a shard's number and a group's are merged as one integer
_NO_BATCH = "drop_last leaves no batch: too few rows. Turn it off, or make batches smaller."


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
    """The order of a split's rows. It starts at the cursor `first`, after `steps_before` in another order."""

    first = Cursor()
    steps_before = 0

    @abstractmethod
    def steps_in(self, epoch: int) -> int:
        """The same for every epoch, unless there are both buckets and weights, or it was continued from another."""

    @abstractmethod
    def walk(self, cursor: Cursor) -> Iterator[Step]:
        """The steps from a cursor on, through epoch after epoch. The split must have rows."""

    @abstractmethod
    def advance(self, cursor: Cursor, steps: int) -> Cursor:
        """The cursor so many steps later."""

    def start_of(self, epoch: int) -> Cursor:
        return max(Cursor(epoch), self.first)

    def continued_at(self, cursor: Cursor) -> Continued | None:
        """What a state at this cursor says of the orders that came before this one."""
        return None

    def steps_of(self, rows: Array, epochs: int) -> list[list[int]]:
        """For each of these rows, the steps of the first epochs that give it, rising. This way looks at every step."""
        found, cursor, steps = defaultdict(list), self.first, self.walk(self.first)
        wanted, number = set(rows.tolist()), self.steps_before
        while wanted and cursor.epoch < epochs:
            step = next(steps)
            for row in wanted.intersection(step.rows.tolist()):
                found[row].append(number)
            cursor, number = step.after, number + 1
        return [found[row] for row in rows.tolist()]


@dataclass(frozen=True)
class Pace:
    """How epochs of so many `rows` are cut into steps. The first step starts at the position `start` of the run.

    Where that is no multiple of the batch, the steps of its epoch are all shifted by the remainder.
    """

    rows: int
    batch: int
    drop_last: bool
    start: int = 0

    @property
    def first(self) -> Cursor:
        epoch, position = divmod(self.start, self.rows or 1)
        step = position // self.batch
        return Cursor(epoch, step) if step < self.steps_in(epoch) or not position else Cursor(epoch + 1)

    def shift(self, epoch: int) -> int:
        first, position = divmod(self.start, self.rows or 1)
        return position % self.batch if epoch == first else 0

    def steps_in(self, epoch: int) -> int:
        rows = self.rows - self.shift(epoch)
        return rows // self.batch if self.drop_last else -(-rows // self.batch)

    def position(self, cursor: Cursor) -> int:
        """That of a step's first row, in the whole run."""
        return cursor.epoch * self.rows + self.shift(cursor.epoch) + cursor.step * self.batch

    def steps_until(self, cursor: Cursor) -> int:
        epoch, step = self.first[:2]
        whole = self.steps_in(epoch) + (cursor.epoch - epoch - 1) * self.steps_in(epoch + 1)
        return (whole if cursor.epoch > epoch else 0) + cursor.step - step

    def advance(self, cursor: Cursor, steps: int) -> Cursor:
        beyond = cursor.step + steps - self.steps_in(cursor.epoch)
        if beyond < 0:
            return Cursor(cursor.epoch, cursor.step + steps)
        if not (usual := self.steps_in(cursor.epoch + 1)):
            raise InputError(_NO_BATCH)
        return Cursor(cursor.epoch + 1 + beyond // usual, beyond % usual)


class MixOrder(Order):
    """Every layout without buckets or lanes. A mix says which source comes next, and its draws say which row."""

    def __init__(
        self,
        shards: Shards,
        shares: Shares,
        seed: int | None = 0,
        blocks: bool = False,
        batch: int = 1,
        drop_last: bool = False,
        continued: Continued | None = None,
    ) -> None:
        shuffle = Shuffle(seed, blocks, turns=blocks and bool(shares.mix or continued))
        if shares.is_mixed or continued:
            self.mix, pages = shares.among(shards.source_rows), list(shards.source_pages.values())
        else:
            self.mix, pages = Phased([[shards.split.rows]]), [range(len(shards.pages))]
        self._pace = Pace(self.mix.rows, batch, drop_last, continued.position if continued else 0)
        streams, offsets, given = self.mix.streams, [0] * len(pages), []
        if continued:
            self.first, self.steps_before = self._pace.first, continued.steps
            own, taken = continued.sources[: len(pages)], self.mix.taken(continued.position)
            streams, given = [source.stream for source in own], [source.given for source in own]
            offsets = [source.draws - draws for source, draws in zip(own, taken, strict=True)]
        passes = [Passes(shards, some, stream, shuffle) for some, stream in zip(pages, streams, strict=True)]
        self._draws, self._turns = Draws(passes, offsets, given), shuffle.turns
        self._continued, self._tracks = continued, None
        if blocks and not shuffle.turns:
            self._tracks = {"rows": self.mix.rows, "batch": batch, "tracks": track_count(len(shards.split.shards))}

    def __len__(self) -> int:
        """The rows of an epoch."""
        return self.mix.rows

    def steps_in(self, epoch: int) -> int:
        return self._pace.steps_in(epoch)

    def advance(self, cursor: Cursor, steps: int) -> Cursor:
        return self._pace.advance(cursor, steps)

    def walk(self, cursor: Cursor) -> Iterator[Step]:
        (epoch, step, *_), batch, at_once = cursor, self._pace.batch, _FEWEST_AT_ONCE
        while True:
            if not (total := self.steps_in(epoch)):
                raise InputError(_NO_BATCH)
            stop = min(step + max(at_once // batch, _BLOCK if self._tracks else 1), total)
            rows = self._rows_of(epoch, step, stop)
            for after, at in enumerate(range(0, len(rows), batch), step + 1):
                yield Step(rows[at : at + batch], Cursor(epoch, after) if after < total else Cursor(epoch + 1))
            (epoch, step), at_once = (epoch, stop) if stop < total else (epoch + 1, 0), min(4 * at_once, _MOST_AT_ONCE)

    def continued_at(self, cursor: Cursor) -> Continued | None:
        if self._continued is None:
            return None
        sources = list(self._continued.sources)
        for at, given in self._draws.given_at(self.mix.taken(self._pace.position(cursor))).items():
            sources[at] = sources[at].model_copy(update={"given": given})
        return self._continued.model_copy(update={"sources": sources})

    def rows_at(self, positions: Sequence[int]) -> Array:
        """The rows at any positions of the first epoch. It must not be shuffled in blocks."""
        draws = np.array([self.mix.draw_at(0, position) for position in positions], np.int64)
        return self._draws.rows(*self._draws.numbered(draws))

    def rows_between(self, first: int, stop: int) -> Array:
        """The same for consecutive positions, and much faster."""
        return self._draws.rows(*self._draws.numbered(self.mix.draws(0, first, stop - first)))

    def steps_of(self, rows: Array, epochs: int) -> list[list[int]]:
        found = [set[int]() for _ in rows]
        groups = [(source, np.arange(len(rows))[here]) for source, here in alike(self._draws.source_of(rows))]
        for epoch in range(self.first.epoch, epochs):
            for phase, start in enumerate(self.mix.starts[:-1]):
                stretch = self.mix.stretch(epoch, phase)
                skipped = self._pace.start - epoch * self.mix.rows - start
                firsts = stretch.taken(min(max(skipped, 0), sum(stretch.counts)))
                for source, own in groups:
                    stop = stretch.before[source] + stretch.counts[source]
                    for at, draw in self._draws.giving(rows[own], source, firsts[source], stop):
                        step = self._step_of(epoch, start + stretch.position_of(source, draw))
                        if step < self.steps_in(epoch):
                            found[own[at]].add(self.steps_before + self._pace.steps_until(Cursor(epoch, step)))
        return list(map(sorted, found))

    def _step_of(self, epoch: int, position: int) -> int:
        if self._tracks:
            return step_along_tracks(position, **self._tracks)
        return (position - self._pace.shift(epoch)) // self._pace.batch

    def _rows_of(self, epoch: int, step: int, stop: int) -> Array:
        """Those of some steps of an epoch."""
        shift, batch, line = self._pace.shift(epoch), self._pace.batch, partial(self.mix.draws, epoch)
        first, last = shift + step * batch, min(shift + stop * batch, self.mix.rows)
        coded = along_tracks(first, last, **self._tracks, line=line) if self._tracks else line(first, last - first)
        sources, draws = self._draws.numbered(coded)
        if self._turns:
            at = np.arange(len(coded))
            order = self._draws.by_track(
                sources, draws, at // batch + np.searchsorted(self.mix.starts, first + at, "right")
            )
            sources, draws = sources[order], draws[order]
        return self._draws.rows(sources, draws)


class _StreamOrder(Order):
    """What buckets and lanes share. `seed` is None for no shuffle. One in `blocks` goes shard by shard."""

    def __init__(self, shards: Shards, weights: Mapping[str, float], seed: int | None, blocks: bool) -> None:
        self._shards, self._seed, self._blocks = shards, seed, blocks
        self._sources = [shards.source_pages[source] for source in weights] or [range(len(shards.pages))]
        self._shares = list(weights.values()) or [1.0]

    def _stream(self, source: int, bucket: int, counted: str) -> Stream:
        """Its items are what the shards count as `groups` or `bucket_rows`."""
        shards, pages = self._shards, self._sources[source]
        sums = [getattr(shards.pages[page], counted) for page in pages]
        sizes = [some[bucket] for some in sums] if counted == "bucket_rows" else sums
        firsts = [shards.first_shards[page] for page in pages]
        counts = partial(_counts, shards, pages, counted, bucket)
        if self._seed is None:
            return Stream(firsts, sizes, counts, None)
        key = row_key(self._seed, source, bucket)
        if self._blocks:
            return BlockStream(firsts, sizes, counts, key, shard_key(self._seed, source))
        return Stream(firsts, sizes, counts, key)


def _counts(shards: Shards, pages: Sequence[int], counted: str, bucket: int, at: int) -> Array:
    counts = shards.counts(pages[at], counted)
    return counts[:, bucket] if counted == "bucket_rows" else counts


class BucketOrder(_StreamOrder):
    """A step has rows of one bucket, and so many as that bucket's entry of `sizes` says."""

    def __init__(
        self,
        shards: Shards,
        weights: Mapping[str, float],
        seed: int | None,
        blocks: bool,
        sizes: Sequence[int],
        drop_last: bool,
    ) -> None:
        super().__init__(shards, weights, seed, blocks)
        self._sizes, self._drop_last = sizes, drop_last
        self._mix = Interleave.of_shares(self._shares)
        self._streams = [
            [self._stream(source, bucket, "bucket_rows") for source in range(len(self._sources))]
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
                raise InputError(_NO_BATCH)
            for start in range(first - first % _BLOCK, total, _BLOCK):
                for step, rows in enumerate(self._block(epoch, start, steps, before, draws), start):
                    if step >= first:
                        yield Step(rows, Cursor(epoch, step + 1) if step + 1 < total else Cursor(epoch + 1))
            first = 0

    def advance(self, cursor: Cursor, steps: int) -> Cursor:
        epoch, step = cursor.epoch, cursor.step + steps
        while step >= (total := self.steps_in(epoch)):
            if not total:
                raise InputError(_NO_BATCH)
            epochs = step // total if len(self._sources) == 1 else 1
            epoch, step = epoch + epochs, step - epochs * total
        return Cursor(epoch, step)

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
            turns = turns[shuffled(np.arange(len(turns)), len(turns), turn_key(self._seed, epoch, start))]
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
            for number, here in alike(numbers):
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


class LaneOrder(_StreamOrder):
    """A step is one row for each lane, and a group's steps stay together and in order."""

    def __init__(self, shards: Shards, weights: Mapping[str, float], seed: int | None, blocks: bool) -> None:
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

    def advance(self, cursor: Cursor, steps: int) -> Cursor:
        """Groups differ in length, so those on the way are counted: without weights, only those of the last epoch."""
        epoch, step = divmod(cursor.epoch * self._steps + cursor.step + steps, self._steps)
        if epoch > cursor.epoch and len(self._sources[0]) == len(self._shards.pages):
            cursor, steps = self.start_of(epoch), step
        groups, group, left = self._groups(cursor.group), cursor.group, cursor.group_step + steps
        while left >= (length := len(next(groups)) // self._shards.lanes):
            group, left = group + 1, left - length
        return Cursor(epoch, step, group, left)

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
