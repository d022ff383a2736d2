"""The order of rows that have neither buckets nor lanes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Array
from tokenmill.loaders.draws import Shuffle
from tokenmill.loaders.items import Items
from tokenmill.loaders.mix import Shares
from tokenmill.loaders.order.base import BLOCK, MOST_AT_ONCE, NO_BATCH, Cursor, Order, Step
from tokenmill.loaders.shards import Shards
from tokenmill.loaders.state import Continued
from tokenmill.loaders.streams import alike
from tokenmill.loaders.tracks import along_tracks, step_along_tracks, track_count

_FEWEST_AT_ONCE = 1 << 12
_DEFAULT_SHUFFLE = Shuffle(0)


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
            raise InputError(NO_BATCH)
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
                raise InputError(NO_BATCH)
            stop = min(step + max(at_once // batch, BLOCK if self._tracks else 1), total)
            rows = self._rows_of(epoch, step, stop)
            for after, at in enumerate(range(0, len(rows), batch), step + 1):
                yield Step(rows[at : at + batch], Cursor(epoch, after) if after < total else Cursor(epoch + 1))
            (epoch, step), at_once = (epoch, stop) if stop < total else (epoch + 1, 0), min(4 * at_once, MOST_AT_ONCE)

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
