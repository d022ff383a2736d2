"""Downloading the shards that a rank will need soon, while it trains on those before them."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import TypeVar

from tokenmill.core.ragged import Array
from tokenmill.loaders.shards import Shards

T = TypeVar("T")

_DOWNLOADS = 4
_SHARE_OF_SHARD = 0.25
_MOST_STEPS = 1024


def steps_ahead(shards: Shards, rows_from_track: float) -> int:
    """How far to look ahead: a share of the steps that it takes a track to go through a shard."""
    steps = _SHARE_OF_SHARD * shards.split.rows / max(len(shards.split.shards), 1) / rows_from_track
    return min(max(int(steps), 1), _MOST_STEPS)


def prefetching(shards: Shards, batches: Iterator[T], rows_of: Callable[[T], Array], ahead: int) -> Iterator[T]:
    """The same batches. A download that fails is left to the reading of its rows, which tries again and reports it."""
    from concurrent.futures import ThreadPoolExecutor

    pool, waiting, recent = ThreadPoolExecutor(_DOWNLOADS), deque[T](), dict[int, int]()
    try:
        for step, batch in enumerate(batches):
            for number in {shards.locate(row)[0] for row in rows_of(batch).tolist()}:
                if number not in recent:
                    pool.submit(shards.download, number)
                recent[number] = step
            if not step % _MOST_STEPS:
                recent = {number: last for number, last in recent.items() if step - last < _MOST_STEPS}
            waiting.append(batch)
            if len(waiting) > ahead:
                yield waiting.popleft()
        yield from waiting
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
