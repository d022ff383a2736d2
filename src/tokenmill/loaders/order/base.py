"""What all orders share: their cursors and steps, and the draws from each source."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tokenmill.core.ragged import Array
from tokenmill.loaders.draws import Draws, Passes, Shuffle
from tokenmill.loaders.items import Items, items_of
from tokenmill.loaders.mix import Completing, Mix, Phased, Shares
from tokenmill.loaders.shards import Shards
from tokenmill.loaders.state import Continued, Place

BLOCK = 64
"""Rows are worked out for so many steps at once. Buckets take turns at random within a block: it shapes the order."""
MOST_AT_ONCE = 1 << 15
"""The most rows or groups that are worked out at once, where that shapes nothing."""
NO_BATCH = "drop_last leaves no batch: too few rows. Turn it off, or make batches smaller."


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
