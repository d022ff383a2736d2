"""Which rows make each step's global batch. Nothing here depends on ranks or workers, or grows with the rows.

Each source is an endless stream of its rows, reshuffled on every pass. A mix merges the streams. With plain weights
an epoch is the next `len(ds)` rows of the result. Without any the whole split is one source, so an epoch is one pass.
With buckets, a source's stream is itself merged from one stream for each bucket, and a step draws from one bucket.
With lanes, the streams are of whole groups.
"""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, compress, count, islice
from typing import NamedTuple

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Array, offsets_of
from tokenmill.loaders.draws import Draws, Passes, Shuffle
from tokenmill.loaders.items import Items, items_of
from tokenmill.loaders.mix import Completing, Interleave, Mix, Phased, Shares, Stretch
from tokenmill.loaders.shards import Shards
from tokenmill.loaders.shuffle import shuffled
from tokenmill.loaders.state import Continued, Place
from tokenmill.loaders.streams import alike, turn_key
from tokenmill.loaders.tracks import along_tracks, step_along_tracks, taken_along_tracks, track_count

# Rows are worked out for this many steps at once. Buckets take turns at random within a block, so it shapes the order.
_BLOCK = 64
# Without buckets it shapes nothing, and grows from the first of these many rows to the second.
_FEWEST_AT_ONCE, _MOST_AT_ONCE = 1 << 12, 1 << 15
_DEFAULT_SHUFFLE = Shuffle(0)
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


class Stop(NamedTuple):
    """What an order has given before a cursor, which is at this `position` of the run, after so many `steps`.

    `runs[bucket][source]` has the stretches of the source's draws that are taken, of which the first starts at 0.
    There are several only along tracks. `unfinished` has, by source, what `Progress` describes.
    """

    position: int
    steps: int
    runs: list[list[list[tuple[int, int]]]]
    unfinished: dict[int, tuple[int, int]]


def mix_of(shares: Shares, sizes: dict[str, int], continued: Continued | None) -> Mix:
    """The mix of sources that have so many rows. A run that starts without weights has them all as one."""
    if shares.is_mixed:
        return shares.among(sizes)
    rows = list(sizes.values())
    if continued and continued.had and continued.position < sum(rows):
        return Completing(rows, continued.position, continued.owed(rows))
    return Phased([rows if continued else [sum(rows)]])


def runs_of(ends: Sequence[tuple[Sequence[int], Sequence[int]]]) -> list[list[tuple[int, int]]]:
    """One bucket's `Stop.runs`, from each source's draws at the start and the stop of each track."""
    sources = range(len(ends[0][1]))
    return [[(0, ends[0][1][at]), *((starts[at], stops[at]) for starts, stops in ends[1:])] for at in sources]


class Order(ABC):
    """The order of a split's rows. It starts at the cursor `first`, after `steps_before` in another order."""

    first = Cursor()

    def __init__(self, shards: Shards, shares: Shares, shuffle: Shuffle, continued: Continued | None) -> None:
        self._shards, self._shuffle, self.continued = shards, shuffle, continued
        self.steps_before = continued.steps if continued else 0
        self.mix, self._items = mix_of(shares, shards.source_rows, continued), items_of(shards)
        is_pooled = not shares.is_mixed and not continued
        self._sources = [range(len(shards.pages))] if is_pooled else list(shards.source_pages.values())
        self._progress = continued.sources[: len(self._sources)] if continued else []

    def _draws_of(self, items: Items, taken: Sequence[int] = ()) -> Draws:
        """Those of one bucket. Where the order starts, the mix has `taken` so many of each source, or else none."""
        streams = [one.stream for one in self._progress] or self.mix.streams
        places = [one.places[items.bucket] for one in self._progress] or [Place()] * len(streams)
        passes = [Passes(items, *source, self._shuffle) for source in zip(self._sources, streams, strict=True)]
        offsets = [place.draws - count for place, count in zip(places, taken or [0] * len(places), strict=True)]
        return Draws(passes, offsets, [place.given for place in places])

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
        return self.continued

    def _steps_until(self, cursor: Cursor) -> int:
        whole = sum(map(self.steps_in, range(self.first.epoch, cursor.epoch)))
        return self.steps_before + whole + cursor.step - self.first.step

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
        shuffle: Shuffle = _DEFAULT_SHUFFLE,
        batch: int = 1,
        drop_last: bool = False,
        continued: Continued | None = None,
    ) -> None:
        shuffle = replace(shuffle, turns=shuffle.blocks and bool(shares.mix or continued))
        super().__init__(shards, shares, shuffle, continued)
        self._pace = Pace(self.mix.rows, batch, drop_last, continued.position if continued else 0)
        self.first, self._tracks, self._phase_starts = self._pace.first, None, self.mix.starts if shares.mix else []
        self._draws = self._draws_of(Items(shards), self.mix.taken(self._pace.start) if continued else ())
        if shuffle.blocks and not shuffle.turns:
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
        """It says how far the rows that were given have been counted, so that a resumed run need not count again."""
        if self.continued is None:
            return None
        sources = list(self.continued.sources)
        for at, given in self._draws.given_at(self.mix.taken(self._pace.position(cursor))).items():
            place = sources[at].places[0].model_copy(update={"given": given})
            sources[at] = sources[at].model_copy(update={"places": [place]})
        return self.continued.model_copy(update={"sources": sources})

    def rows_at(self, positions: Sequence[int]) -> Array:
        """The rows at any positions of the first epoch. It must not be shuffled in blocks."""
        draws = np.array([self.mix.draw_at(0, position) for position in positions], np.int64)
        return self._draws.rows(draws)

    def rows_between(self, first: int, stop: int) -> Array:
        """The same for consecutive positions, and much faster."""
        return self._draws.rows(self.mix.draws(0, first, stop - first))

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
        at = np.arange(len(coded))  # the phases of one step stay apart
        return self._draws.in_steps(coded, at // batch + np.searchsorted(self._phase_starts, first + at, "right"))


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
                raise InputError(_NO_BATCH)
            for start in range(first - first % _BLOCK, total, _BLOCK):
                for step, rows in enumerate(self._block(epoch, start, steps, before, draws), start):
                    if step >= first:
                        yield Step(rows, Cursor(epoch, next_step + step) if step + 1 < total else Cursor(epoch + 1))
            first = 0

    def advance(self, cursor: Cursor, steps: int) -> Cursor:
        epoch, step = cursor.epoch, cursor.step + steps
        while step >= (total := self.steps_in(epoch)):
            if not total:
                raise InputError(_NO_BATCH)
            epochs = step // total if len(self._sources) == 1 and not self.continued else 1
            epoch, step = epoch + epochs, step - epochs * total
        return Cursor(epoch, step)

    def stop_at(self, cursor: Cursor) -> Stop:
        epoch, step = cursor.epoch, cursor.step - self._first_step(cursor.epoch)
        if not step and cursor > self.first:  # the end of the epoch before, from which drop_last may have left rows
            epoch, step = epoch - 1, self.steps_in(epoch - 1) - self._first_step(epoch - 1)
        before = self._drawn(epoch)
        draws = self._drawn(epoch + 1) - before
        steps, start = self._bucket_steps(draws), step - step % _BLOCK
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
        counts = self._turns(steps, min(start + _BLOCK, sum(steps))) - self._turns(steps, start)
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


class LaneOrder(Order):
    """A step is one row for each lane, and a group's steps stay together and in order.

    A continued order starts with what is left of unfinished groups. Without weights, the groups that its first epoch
    still owes come next.
    """

    def __init__(self, shards: Shards, shares: Shares, shuffle: Shuffle, continued: Continued | None) -> None:
        super().__init__(shards, shares, shuffle, continued)
        (self._groups,), self._rows = self._items, Items(shards)
        self._draws, self._steps = self._draws_of(self._groups), shards.split.rows // shards.lanes
        self._sizes = list(map(self._groups.size, self._sources))
        self._line = Interleave(self._sizes)
        if shares.weights:  # they are shares of rows, so a source of long groups gives fewer of them
            parts = zip(self._sizes, shards.source_rows.items(), strict=True)
            drawn = [shares.weights.get(name, 0) * groups / rows for groups, (name, rows) in parts]
            self._line = Interleave.of_shares(drawn)
        self._owed = continued.owed(self._sizes) if continued and continued.had else [0] * len(self._sizes)
        self._unfinished = {
            source: one.unfinished
            for source, one in enumerate(self._progress)
            if one.unfinished and self._line.weights[source]
        }
        if continued:
            self.first = Cursor(*divmod(continued.position // shards.lanes, self._steps))

    def steps_in(self, epoch: int) -> int:
        return self._steps

    def start_of(self, epoch: int) -> Cursor:
        """With weights, a walk from the very start may be at another group by then."""
        if self.continued:
            return self.advance(self.first, max((epoch - self.first.epoch) * self._steps - self.first.step, 0))
        return Cursor(epoch, group=epoch * sum(compress(self._sizes, self._line.weights)))

    def walk(self, cursor: Cursor) -> Iterator[Step]:
        lanes = self._shards.lanes
        taken, first = cursor.epoch * self._steps + cursor.step, cursor.group_step
        for group, rows in enumerate(self._rows_of(self._groups_from(cursor.group)), cursor.group):
            steps = len(rows) // lanes
            for step in range(first, steps):
                taken += 1
                position = (group, step + 1) if step + 1 < steps else (group + 1, 0)
                after = Cursor(*divmod(taken, self._steps), *position)
                yield Step(rows.start + step * lanes + np.arange(lanes), after, reset=step == 0)
            first = 0

    def advance(self, cursor: Cursor, steps: int) -> Cursor:
        """Groups differ in length, so those on the way are counted. Whole passes are not, unless it was continued."""
        epoch, step = divmod(cursor.epoch * self._steps + cursor.step + steps, self._steps)
        if epoch > cursor.epoch and len(self._sources) == 1 and not self.continued:
            cursor, steps = self.start_of(epoch), step
        group, left = cursor.group, cursor.group_step + steps
        if left > 2 * self._steps and not self.continued:
            target = self._steps_of_first(group) + left
            group = bisect_right(range(target + 1), target, key=partial(self._steps_of_first, at_most=True)) - 1
            left = target - self._steps_of_first(group)
        groups = self._rows_of(self._groups_from(group))
        while left >= (length := len(next(groups)) // self._shards.lanes):
            group, left = group + 1, left - length
        return Cursor(epoch, step, group, left)

    def _steps_of_first(self, groups: int, *, at_most: bool = False) -> int:
        """With weights. `at_most` takes each source's last pass as whole, and so looks at no group."""
        rows, sources = 0, zip(self._line.taken(groups), self._sizes, self._shards.source_rows.values(), strict=True)
        for source, (taken, size, in_pass) in enumerate(sources):
            passes, rest = divmod(taken, size)
            rows += (passes + (at_most and rest > 0)) * in_pass
            for start in () if at_most else range(taken - rest, taken, _MOST_AT_ONCE):
                coded = np.arange(start, min(start + _MOST_AT_ONCE, taken)) * len(self._sizes) + source
                rows += sum(map(len, self._rows_of((group, 0) for group in self._draws.rows(coded).tolist())))
        return rows // self._shards.lanes

    def stop_at(self, cursor: Cursor) -> Stop:
        unfinished = {source: one.unfinished for source, one in enumerate(self._progress) if one.unfinished}
        for source in list(self._unfinished)[: cursor.group]:
            del unfinished[source]
        if cursor.group_step:
            group, given = next(self._groups_from(cursor.group))
            firsts = [self._groups.page_starts[pages.start] for pages in self._shards.source_pages.values()]
            source = bisect_right(firsts, group) - 1
            unfinished[source] = group - firsts[source], given + cursor.group_step
        drawn = max(cursor.group + bool(cursor.group_step) - len(self._unfinished), 0)
        owed = min(drawn, sum(self._owed))
        taken = np.add(Interleave(self._owed).taken(owed), self._line.taken(drawn - owed)).tolist()
        position = (cursor.epoch * self._steps + cursor.step) * self._shards.lanes
        return Stop(position, self._steps_until(cursor), [[[(0, stop)] for stop in taken]], unfinished)

    def _groups_from(self, first: int) -> Iterator[tuple[int, int]]:
        """Each group's number among the split's, and how many of its steps an earlier order has given."""
        for source, (group, given) in list(self._unfinished.items())[first:]:
            yield self._groups.page_starts[self._sources[source].start] + group, given
        sources, owed, first = range(len(self._sizes)), sum(self._owed), max(first - len(self._unfinished), 0)
        owing = Stretch([0] * len(sources), self._owed, sources)
        usual = Stretch(self._owed, self._line.weights, sources)
        blocks = chain(
            (owing.draws(start, min(_BLOCK, owed - start)) for start in range(first, owed, _BLOCK)),
            (usual.draws(start, _BLOCK) for start in count(max(first - owed, 0), _BLOCK)),
        )
        yield from ((group, 0) for coded in blocks for group in self._draws.rows(coded).tolist())

    def _rows_of(self, groups: Iterator[tuple[int, int]]) -> Iterator[range]:
        """The rows that each has still to give."""
        while some := list(islice(groups, _BLOCK)):
            numbered, given = np.array(some).T
            numbers, within = self._groups.locate(numbered)
            block = np.column_stack([numbers, within, self._rows.firsts(numbers), given * self._shards.lanes])
            for number, group, first_row, skipped in block.tolist():
                start, stop = self._shards.plan(number)["groups"][group : group + 2].tolist()
                yield range(first_row + start + skipped, first_row + stop)


def order_of(
    shards: Shards, shares: Shares, shuffle: Shuffle, sizes: Sequence[int], drop_last: bool, continued: Continued | None
) -> MixOrder | BucketOrder | LaneOrder:
    """The order that a split's layout takes. `sizes` has the rows of a global batch for each bucket."""
    if shards.lanes > 1:
        return LaneOrder(shards, shares, shuffle, continued)
    if shards.split.buckets:
        return BucketOrder(shards, shares, shuffle, sizes, drop_last, continued)
    return MixOrder(shards, shares, shuffle, sizes[0], drop_last, continued)
