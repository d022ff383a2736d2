"""The keys of each shuffle, and the shuffle that finishes one shard before the next."""

from collections.abc import Iterator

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


class BlockStream:
    """The items of shards that have so many, pass after pass. Each pass shuffles the shards, and the items inside each.

    Streams with one `shard_key` take their shards in one order.
    """

    def __init__(self, counts: Array, key: int, shard_key: int) -> None:
        self._counts, self._size, self._item_key, self._shard_key = counts, int(counts.sum()), key, shard_key
        self._passes: dict[int, tuple[Array, Array]] = {}

    def locate(self, positions: Array) -> tuple[Array, Array, Array, Array]:
        """For each position, its shard, and what `shuffled` needs to give its item there: a draw, a size and a key."""
        passes, items = np.divmod(positions, self._size)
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
        if len(self._passes) * len(self._counts) > _MOST_REMEMBERED:
            self._passes.clear()
        self._passes[number] = starts_in_pass(self._counts, number, self._shard_key)
        return self._passes[number]
