"""One rank's batches as numpy arrays. The torch and TensorFlow loaders give these same batches."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from tokenmill.core.ragged import Array
from tokenmill.loaders.collate import Batch, Collator, read_rows
from tokenmill.loaders.options import Options, source_weights
from tokenmill.loaders.order import Cursor, LaneOrder, Order, RowOrder, Step
from tokenmill.loaders.shards import Shards
from tokenmill.loaders.state import State, validate_state
from tokenmill.loaders.tracks import track_count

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


class RankBatch(NamedTuple):
    """One rank's batch before it is read: its rows, the keys that describe them, and the next cursor.

    `step_rows` is the size of the global batch, without any repeated row.
    """

    rows: Array
    marks: dict[str, Array]
    after: Cursor
    step_rows: int


class Batches:
    """An iterator over one rank's batches. It gives each once: a second loop goes on where the first stopped."""

    cursor: Cursor
    is_even = False
    """Whether a short step is filled up with repeated rows, so that the ranks' batches are of one size."""
    _upcoming: Iterator[RankBatch]

    def __init__(self, shards: Shards, options: Options) -> None:
        self.shards, self.options = shards, options
        self.collate = Collator(shards.manifest, options)
        self._weights = source_weights(shards, options.weights)
        self._begin(options.global_batch_sizes(shards), Cursor())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        try:
            dealt = next(self._upcoming)
            batch = self.collate(read_rows(self.shards, dealt.rows), dealt.marks)
        except BaseException:
            # Trying again, after a failed download for example, must not skip the step.
            self._upcoming = self.rank_batches(self.cursor)
            raise
        self.cursor = dealt.after
        return batch

    def __len__(self) -> int:
        """The steps of all the epochs, taken or not."""
        return self.steps_from(Cursor())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_upcoming"}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._upcoming = self.rank_batches(self.cursor)

    def skip(self, steps: int) -> None:
        """Move on by some steps without reading their rows."""
        for dealt in islice(self._dealt(self.cursor), steps):
            self.cursor = dealt.after
        self._upcoming = self.rank_batches(self.cursor)

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches that have been taken, as JSON values."""
        return self.state_at(self.cursor).model_dump()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved position. The ranks and the epochs may differ, but not the data or the global batch."""
        saved = validate_state(state, self.state_at(self.cursor), self.shards)
        self._begin(saved.bucket_batch_sizes, Cursor(saved.epoch, saved.step, saved.group, saved.group_step))

    def state_at(self, cursor: Cursor) -> State:
        options, manifest = self.options, self.shards.manifest
        settings = {
            "shuffle": options.shuffle,
            "seed": options.seed if options.shuffle else None,
            "drop_last": options.drop_last,
            "weights": {manifest.sources[number].name: weight for number, weight in self._weights.items()},
            "max_tokens * world_size": options.max_tokens and options.max_tokens * options.world_size,
            "batch_size * world_size": None if options.max_tokens else self._sizes[0],
            "pad_to_multiple_of": options.max_tokens and options.pad_to_multiple_of,
        }
        return State(
            release=manifest.release,
            split=self.shards.name,
            digests=self.shards.row_digests,
            settings=settings,
            bucket_batch_sizes=self._sizes,
            **cursor._asdict(),
        )

    def start_of(self, epoch: int) -> Cursor:
        return self._order.start_of(epoch)

    def steps_from(self, cursor: Cursor, first_epoch: int = 0) -> int:
        if self.options.epochs is None:
            raise TypeError("With epochs=None the batches never end, so they have no length.")
        epochs = range(cursor.epoch, first_epoch + self.options.epochs)
        return max(0, sum(map(self._order.steps_in, epochs)) - cursor.step)

    def rank_batches(self, cursor: Cursor, first_epoch: int = 0) -> Iterator[RankBatch]:
        """This rank's batch at every step from a cursor to the end, which is `epochs` after `first_epoch`.

        It reads no row and moves nothing.
        """
        shards = self.shards
        if self.options.shuffle != "blocks" or not shards.is_remote:
            return self._dealt(cursor, first_epoch)
        tracks = 1 if shards.lanes > 1 else track_count(len(shards.split.shards))
        ahead = steps_ahead(shards, max(max(self._sizes) / tracks, 1))
        return prefetching(shards, self._dealt(cursor, first_epoch), attrgetter("rows"), ahead)

    def _dealt(self, cursor: Cursor, first_epoch: int = 0) -> Iterator[RankBatch]:
        steps, epochs = self._order.walk(cursor), self.options.epochs
        while self.shards.split.rows and (epochs is None or cursor.epoch < first_epoch + epochs):
            dealt = self._deal(next(steps))
            cursor = dealt.after
            yield dealt

    def _deal(self, step: Step) -> RankBatch:
        """Ranks take consecutive runs of the global batch, as equal as can be. One that gets none repeats a row."""
        rank, count = self.options.rank, len(step.rows)
        each, extra = divmod(count, self.options.world_size)
        if self.is_even and extra:
            each, extra = each + 1, 0
        start = rank * each + min(rank, extra)
        own = step.rows[start : start + each + (rank < extra)]
        repeated = step.rows[np.arange(rank, rank + max(each, 1) - len(own)) % count]
        rows, marks = np.append(own, repeated), {"index": np.append(own, np.full(len(repeated), -1))}
        if step.reset is not None:
            marks["reset"] = np.full(len(rows), step.reset)
        return RankBatch(rows, marks, step.after, count)

    def _begin(self, sizes: list[int], cursor: Cursor) -> None:
        shards, options = self.shards, self.options
        seed, blocks = options.seed if options.shuffle else None, options.shuffle == "blocks"
        self._order: Order = (
            LaneOrder(shards, self._weights, seed, blocks)
            if shards.lanes > 1
            else RowOrder(shards, self._weights, seed, blocks, sizes, options.drop_last)
        )
        self._sizes, self.cursor = sizes, cursor
        self._upcoming = self.rank_batches(cursor)
