"""The order of rows in lanes. Its streams are of whole groups."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import partial
from itertools import chain, compress, count, islice

import numpy as np

from tokenmill.loaders.draws import Shuffle
from tokenmill.loaders.items import Items
from tokenmill.loaders.mix import Interleave, Shares, Stretch
from tokenmill.loaders.order.base import BLOCK, MOST_AT_ONCE, Cursor, Order, Step, Stop
from tokenmill.loaders.shards import Shards
from tokenmill.loaders.state import Continued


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
            for start in () if at_most else range(taken - rest, taken, MOST_AT_ONCE):
                coded = np.arange(start, min(start + MOST_AT_ONCE, taken)) * len(self._sizes) + source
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
            (owing.draws(start, min(BLOCK, owed - start)) for start in range(first, owed, BLOCK)),
            (usual.draws(start, BLOCK) for start in count(max(first - owed, 0), BLOCK)),
        )
        yield from ((group, 0) for coded in blocks for group in self._draws.rows(coded).tolist())

    def _rows_of(self, groups: Iterator[tuple[int, int]]) -> Iterator[range]:
        """The rows that each has still to give."""
        while some := list(islice(groups, BLOCK)):
            numbered, given = np.array(some).T
            numbers, within = self._groups.locate(numbered)
            block = np.column_stack([numbers, within, self._rows.firsts(numbers), given * self._shards.lanes])
            for number, group, first_row, skipped in block.tolist():
                start, stop = self._shards.plan(number)["groups"][group : group + 2].tolist()
                yield range(first_row + start + skipped, first_row + stop)
