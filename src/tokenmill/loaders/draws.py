"""Which row each of a source's draws gives, and which draws give a row.

A source gives all of its rows, and then all of them again in another order: each time is a *pass*. A draw's number
says which pass it is in and how far, so one number says where a source has stopped. With buckets, each has passes
of its own. With lanes, a "row" here is a whole group. Rows are numbered as `Items` does.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, offsets_of
from tokenmill.loaders.items import Items
from tokenmill.loaders.shuffle import key_of, shuffled, unshuffled
from tokenmill.loaders.streams import BlockStream, alike, row_key, shard_key, starts_in_pass
from tokenmill.loaders.tracks import in_turns, out_of_turns, slots_of, track_count

PLACE_BITS = 32
"""A row's *place* in a pass is its position there. In blocks it is its shard's position, then its own in these bits."""
_SCANNED = 1 << 14


class Given(Frozen):
    """The rows that a source gave in an order in which no one number says where it stopped.

    There, it was shuffled as part of `pool` rows, or in blocks of so many shards, of which its own began at `first`.
    `bounds` has, for some passes, the places at which a run of given rows starts and stops, by turns.
    `known` is a draw of the new order's first pass, and how many of those before it are not skipped.
    """

    stream: int
    first: NonNegativeInt
    pool: PositiveInt
    bounds: list[tuple[NonNegativeInt, list[NonNegativeInt]]]
    known: tuple[NonNegativeInt, NonNegativeInt] = (0, 0)


@dataclass(frozen=True)
class Shuffle:
    """`seed` is None for no shuffle. One in `blocks` goes shard by shard, and with `turns` through several at once."""

    seed: int | None
    blocks: bool = False
    turns: bool = False


class Passes:
    """The passes over some consecutive pages of a split. `stream` tells their shuffle from that of other sources."""

    def __init__(self, items: Items, pages: range, stream: int, shuffle: Shuffle) -> None:
        self.items, self._pages, self.shuffle, self.stream = items, pages, shuffle, stream
        self.first, self.size = items.page_starts[pages.start], items.size(pages)
        self.key = row_key(shuffle.seed or 0, stream, items.bucket)
        self._first_shard = items.shards.first_shards[pages.start]
        self._shard_count = items.shards.first_shards[pages.stop] - self._first_shard
        self._tracks = track_count(self._shard_count) if shuffle.turns else 1

    def rows(self, draws: Array) -> Array:
        return _rows([self], np.zeros_like(draws), draws)

    def in_blocks(self, draws: Array) -> tuple[Array, Array, Array, Array]:
        """What `BlockStream.locate` gives for these draws."""
        within = draws % self.size
        shards, *inside = self._blocks.locate(draws - within + in_turns(within, self.size, self._tracks))
        return self._first_shard + shards, inside[0], inside[1], inside[2]

    def draws(self, rows: Array, number: int) -> Array:
        """The draws that give these rows in one pass."""
        if self.shuffle.seed is None or not self.shuffle.blocks:
            within = (
                rows - self.first
                if self.shuffle.seed is None
                else self._places(rows, number, self.stream, 0, self.size)
            )
        else:
            blocks, places = np.divmod(self._places(rows, number, self.stream, 0, self._shard_count), 1 << PLACE_BITS)
            starts = starts_in_pass(self.shard_rows, number, shard_key(self.shuffle.seed, self.stream))[1]
            within = out_of_turns(starts[blocks] + places, self.size, self._tracks)
        draws: Array = number * self.size + within
        return draws

    def were_given(self, rows: Array, given: Given) -> Array:
        found = np.zeros(len(rows), bool)
        for number, bounds in given.bounds:
            places = self._places(rows, number, given.stream, given.first, given.pool)
            found |= np.searchsorted(bounds, places, "right") % 2 == 1
        return found

    @cached_property
    def shard_rows(self) -> Array:
        return self.items.counts(self._pages)

    @cached_property
    def _blocks(self) -> BlockStream:
        return BlockStream(self.shard_rows, self.key, shard_key(self.shuffle.seed or 0, self.stream))

    def _places(self, rows: Array, number: int, stream: int, first: int, pool: int) -> Array:
        """Of these rows, in one pass of a shuffle that is described as in `Given`."""
        seed, own = self.shuffle.seed or 0, rows - self.first
        pass_key = row_key(seed, stream, self.items.bucket)
        if not self.shuffle.blocks:
            return unshuffled(first + own, number, pool, pass_key)
        starts = offsets_of(self.shard_rows)
        shards = np.searchsorted(starts, own, "right") - 1
        blocks = unshuffled(first + shards, number, pool, shard_key(seed, stream))
        places: Array = blocks << PLACE_BITS
        for shard, here in alike(shards):
            key = key_of(pass_key, number, int(blocks[here][0]))
            places[here] |= unshuffled(own[here] - starts[shard], 0, int(self.shard_rows[shard]), key)
        return places


def _rows(passes: Sequence[Passes], sources: Array, draws: Array) -> Array:
    """The rows of some draws. All the sources' are shuffled in one call, which costs a hundred of numpy's."""
    items, shuffle = passes[0].items, passes[0].shuffle
    firsts, sizes = (np.array([getattr(one, name) for one in passes])[sources] for name in ("first", "size"))
    keys = np.array([one.key for one in passes], np.uint64)[sources]
    if shuffle.blocks:
        numbers, draws = np.empty_like(draws), draws.copy()
        for source, here in alike(sources):
            numbers[here], draws[here], sizes[here], keys[here] = passes[source].in_blocks(draws[here])
        firsts = items.firsts(numbers)
    rows: Array = firsts + (draws % sizes if shuffle.seed is None else shuffled(draws, sizes, keys))
    return rows


class Leftovers:
    """Renumbers a source's draws so that its first pass skips the rows that were `given`.

    No arithmetic says how many of a pass's first rows those are. So it is looked through in pieces, as far as is needed
    and without reading a row. A state keeps the count so far, so that a resumed run need not look again.
    """

    def __init__(self, passes: Passes, given: Given) -> None:
        self._passes, self._given = passes, given
        self._start, self._before = given.known[0], [given.known[1]]
        self._left = lru_cache(4)(self._left_from)

    def __reduce__(self) -> tuple[type, tuple[Passes, Given]]:
        return type(self), (self._passes, self._given)

    def count(self) -> int:
        """The rows that were not given. It looks through the whole pass."""
        self._cover(self._before[0], self._passes.size)
        return self._before[-1]

    def with_skipped(self, draws: Array) -> Array:
        """The numbers that these draws have among all the draws of the passes."""
        self._cover(int(draws.min()), int(draws.max()))
        numbers: Array = draws - self._before[-1] + self._passes.size
        for piece, here in alike(np.searchsorted(self._before, draws, "right") - 1):
            if piece + 1 < len(self._before):
                numbers[here] = self._left(self._start + piece * _SCANNED)[draws[here] - self._before[piece]]
        return numbers

    def without_skipped(self, number: int) -> int:
        """The inverse, or -1 for a draw that is skipped."""
        self._cover(0, number)
        if number >= self._passes.size:
            return self._before[-1] + number - self._passes.size
        piece = (number - self._start) // _SCANNED
        if piece < 0:
            return -1
        left = self._left(self._start + piece * _SCANNED)
        at = bisect_right(left, number) - 1
        return self._before[piece] + at if at >= 0 and left[at] == number else -1

    def known_at(self, draw: int) -> Given:
        """What a state keeps, if this draw comes next."""
        self._cover(draw, draw)
        piece = bisect_right(self._before, draw) - 1
        return self._given.model_copy(update={"known": (self._start + piece * _SCANNED, self._before[piece])})

    def _cover(self, first: int, last: int) -> None:
        """Count the pieces that have these draws."""
        if first < self._before[0]:
            self._start, self._before = 0, [0]
        start = self._start + (len(self._before) - 1) * _SCANNED
        while self._before[-1] <= last and start < self._passes.size:
            self._before.append(self._before[-1] + len(self._left(start)))
            start += _SCANNED

    def _left_from(self, start: int) -> Array:
        numbers = np.arange(start, min(start + _SCANNED, self._passes.size))
        left: Array = numbers[~self._passes.were_given(self._passes.rows(numbers), self._given)]
        return left


class Draws:
    """The draws of all the sources of a mix. Those of source i are `offsets[i]` further on than the mix says."""

    def __init__(self, passes: Sequence[Passes], offsets: Sequence[int], given: Sequence[Given | None]) -> None:
        self._passes, self._offsets = passes, np.array(offsets, np.int64)
        self._leftovers = {source: Leftovers(passes[source], rows) for source, rows in enumerate(given) if rows}
        self._firsts, self._sizes = (np.array([getattr(one, name) for one in passes]) for name in ("first", "size"))

    def numbered(self, coded: Array) -> tuple[Array, Array]:
        """The source of each of a mix's draws, and its number in that source's passes."""
        draws, sources = np.divmod(coded, len(self._passes))
        draws += self._offsets[sources]
        for source, here in alike(sources) if self._leftovers else ():
            if source in self._leftovers:
                draws[here] = self._leftovers[source].with_skipped(draws[here])
        return sources, draws

    def rows(self, coded: Array) -> Array:
        return _rows(self._passes, *self.numbered(coded))

    def in_steps(self, coded: Array, steps: Array) -> Array:
        """The rows of a mix's draws. If tracks take turns, each of the `steps` has its rows track by track.

        A source whose pass ends within a step still gives the rows of that pass first.
        """
        sources, draws = self.numbered(coded)
        if self._passes[0].shuffle.turns:
            passes, within = np.divmod(draws, self._sizes[sources])
            order = np.lexsort((slots_of(within, sources), steps))
            order[np.lexsort((sources[order], steps))] = order[np.lexsort((passes[order], sources[order], steps))]
            sources, draws = sources[order], draws[order]
        return _rows(self._passes, sources, draws)

    def given_at(self, taken: Sequence[int]) -> dict[int, Given]:
        """By source, for a state after the mix has taken so many draws of each."""
        return {at: one.known_at(taken[at] + int(self._offsets[at])) for at, one in self._leftovers.items()}

    def source_of(self, rows: Array) -> Array:
        return np.searchsorted(self._firsts, rows, "right") - 1

    def giving(self, rows: Array, source: int, first: int, stop: int) -> list[tuple[int, int]]:
        """Those of a source's draws from `first` to `stop`, as the mix numbers them, that give one of these rows.

        Each comes after its row's position in `rows`.
        """
        if first >= stop:
            return []
        passes, leftovers, found = self._passes[source], self._leftovers.get(source), []
        ends = self.numbered(np.array([first, stop - 1]) * len(self._passes) + source)[1] // passes.size
        for number in range(int(ends[0]), int(ends[1]) + 1):
            for at, draw in enumerate(passes.draws(rows, number).tolist()):
                kept = leftovers.without_skipped(draw) if leftovers else draw
                if kept >= 0 and first <= (in_mix := kept - int(self._offsets[source])) < stop:
                    found.append((at, in_mix))
        return found
