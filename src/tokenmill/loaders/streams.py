"""A stream: the rows of some shards, or their groups of lanes, pass after pass in an order that is computed."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tokenmill.core.ragged import Array, offsets_of
from tokenmill.loaders.shuffle import key_of, shuffled

_MOST_REMEMBERED = 1 << 21
_ROWS, _TURNS, _SHARDS = range(3)


def row_key(seed: int, stream: int, bucket: int = 0) -> int:
    return key_of(seed, _ROWS, stream, bucket)


def shard_key(seed: int, stream: int) -> int:
    return key_of(seed, _SHARDS, stream)


def turn_key(seed: int, epoch: int, step: int) -> int:
    return key_of(seed, _TURNS, epoch, step)


def starts_in_pass(counts: Array, number: int, key: int) -> tuple[Array, Array]:
    """The order in which one pass takes shards of so many items, and the position at which each starts."""
    order = shuffled(number * len(counts) + np.arange(len(counts)), len(counts), key)
    return order, offsets_of(counts[order])


def alike(values: Array) -> Iterator[tuple[int, Array | slice]]:
    """Each distinct value, and where it is."""
    if len(values) and values.min() == values.max():
        yield int(values[0]), slice(None)
    elif len(values):
        order = values.argsort(kind="stable")
        distinct, starts = np.unique(values[order], return_index=True)
        yield from zip(distinct.tolist(), np.split(order, starts[1:]), strict=True)


class Stream:
    """The items of some pages of shards. Without a `key` they come in order, and with one in any order at all.

    Page i starts with shard `firsts[i]`, and has `sizes[i]` items. `counts(i)` gives those of each of its shards.
    """

    def __init__(
        self, firsts: Sequence[int], sizes: Sequence[int], counts: Callable[[int], Array], key: int | None
    ) -> None:
        self._firsts, self._counts, self._key = firsts, counts, key
        self._page_starts = offsets_of(np.array(sizes, np.int64))
        self._shard_starts: dict[int, Array] = {}
        self.size = int(self._page_starts[-1])

    def draw(self, positions: Array) -> tuple[Array, Array]:
        """For each position of the stream, its item's shard and number there."""
        items = positions % self.size if self._key is None else shuffled(positions, self.size, self._key)
        shards = np.empty(len(items), np.int64)
        for page, here in alike(np.searchsorted(self._page_starts, items, "right") - 1):
            if (starts := self._shard_starts.get(page)) is None:
                starts = self._shard_starts[page] = self._page_starts[page] + offsets_of(self._counts(page))
            at = np.searchsorted(starts, items[here], "right") - 1
            shards[here], items[here] = self._firsts[page] + at, items[here] - starts[at]
        return shards, items


class BlockStream(Stream):
    """A stream that finishes one shard before the next. Each pass shuffles the shards, and the items inside each.

    Streams with one `shard_key` take their shards in one order.
    """

    def __init__(
        self, firsts: Sequence[int], sizes: Sequence[int], counts: Callable[[int], Array], key: int, shard_key: int
    ) -> None:
        super().__init__(firsts, sizes, counts, key)
        self._item_key, self._shard_key = key, shard_key
        self._passes: dict[int, tuple[Array, Array]] = {}

    def draw(self, positions: Array) -> tuple[Array, Array]:
        shards, draws, sizes, keys = self.locate(positions)
        return shards, shuffled(draws, sizes, keys)

    def locate(self, positions: Array) -> tuple[Array, Array, Array, Array]:
        """For each position, its shard, and what `shuffled` needs to give its item there: a draw, a size and a key."""
        passes, items = np.divmod(positions, self.size)
        shards, sizes, keys = np.empty_like(items), np.empty_like(items), np.empty(len(items), np.uint64)
        for number, here in alike(passes):
            order, starts = self._passes.get(number) or self._begin_pass(number)
            at = np.searchsorted(starts, items[here], "right") - 1
            of_block = {block: key_of(self._item_key, number, block) for block in set(at.tolist())}
            keys[here] = np.array(list(map(of_block.get, at.tolist())), np.uint64)
            shards[here], items[here], sizes[here] = order[at], items[here] - starts[at], starts[at + 1] - starts[at]
        return shards, items, sizes, keys

    def _begin_pass(self, number: int) -> tuple[Array, Array]:
        """The shards in the order of a pass, and the position at which each starts."""
        counts = [self._counts(page) for page in range(len(self._firsts))]
        shards = np.concatenate([first + np.arange(len(one)) for first, one in zip(self._firsts, counts, strict=True)])
        order, starts = starts_in_pass(np.concatenate(counts), number, self._shard_key)
        if len(self._passes) * len(shards) > _MOST_REMEMBERED:
            self._passes.clear()
        self._passes[number] = shards[order], starts
        return self._passes[number]
