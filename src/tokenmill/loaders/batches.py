"""One rank's batches as numpy arrays. The torch and TensorFlow loaders give these same batches."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Array
from tokenmill.loaders.collate import Batch, Collator, needs_plans, read_rows
from tokenmill.loaders.continuing import continuation
from tokenmill.loaders.draws import Shuffle
from tokenmill.loaders.options import Options, shares_of
from tokenmill.loaders.order import order_of
from tokenmill.loaders.order.base import Cursor, Step
from tokenmill.loaders.shards import Shards
from tokenmill.loaders.state import Continued, State, check_resumable, parse_state
from tokenmill.loaders.tracks import track_count

T = TypeVar("T")

SOURCE = "source"
_DOWNLOADS = 4
_SHARE_OF_SHARD = 0.25
_MOST_STEPS = 1024


def steps_ahead(shards: Shards, rows_from_track: float) -> int:
    """How far to look ahead: a share of the steps that it takes a track to go through a shard."""
    steps = _SHARE_OF_SHARD * shards.split.rows / max(len(shards.split.shards), 1) / rows_from_track
    return min(max(int(steps), 1), _MOST_STEPS)


def prefetching(
    shards: Shards, batches: Iterator[T], rows_of: Callable[[T], Array], ahead: int, with_plans: bool = False
) -> Iterator[T]:
    """The same batches. A download that fails is left to the reading of its rows, which tries again and reports it."""
    from concurrent.futures import ThreadPoolExecutor

    pool, waiting, recent = ThreadPoolExecutor(_DOWNLOADS), deque[T](), dict[int, int]()
    try:
        for step, batch in enumerate(batches):
            for number in {shards.locate(row)[0] for row in rows_of(batch).tolist()}:
                if number not in recent:
                    pool.submit(shards.download, number, with_plans)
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
        self._shares = shares_of(shards, options.weights, options.phase)
        self._gives_source = all(column.name != SOURCE for column in shards.manifest.columns)
        self._begin(options.global_batch_sizes(shards))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        try:
            dealt = next(self._upcoming)
            batch = self.read(dealt)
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

    def read(self, dealt: RankBatch) -> Batch:
        return self.collate(read_rows(self.shards, dealt.rows, self.options.position_ids), dealt.marks)

    def skip(self, steps: int) -> None:
        """Move on by some steps without reading their rows, or to the end."""
        if steps < 0:
            raise InputError(f"skip({steps}): batches cannot go back. Load an earlier state.")
        if (epochs := self.options.epochs) is not None and self.cursor.epoch >= epochs:
            return
        if self.shards.split.rows and steps:
            cursor = self._order.advance(self.cursor, steps)
            if epochs is not None and cursor.epoch >= epochs:
                cursor = self._order.advance(self.cursor, self.steps_from(self.cursor))
            self.cursor = cursor
        self._upcoming = self.rank_batches(self.cursor)

    def rows_at(self, step: int) -> list[Array]:
        """Each rank's rows at any step of the run, from 0, without those repeated to fill a batch. It moves nothing."""
        order, epochs = self._order, self.options.epochs
        if step < order.steps_before:
            raise InputError(
                f"This run was continued at step {order.steps_before:,}, so step {step:,} had another order. Give a "
                "state from before that."
                if step >= 0
                else f"There is no step {step:,}: they are counted from 0."
            )
        cursor = order.advance(order.first, step - order.steps_before) if self.shards.split.rows else None
        if cursor is None or (epochs is not None and cursor.epoch >= epochs):
            steps = order.steps_before + (self.steps_from(order.first) if cursor else 0)
            raise InputError(f"There is no step {step:,}: there are {steps:,}, counted from 0.")
        return np.array_split(next(order.walk(cursor)).rows, self.options.world_size)

    def steps_of(self, rows: Sequence[int]) -> list[list[int]]:
        """The inverse of `rows_at`: for each row, the steps of all the epochs that have it, rising."""
        if self.options.epochs is None:
            raise TypeError("With epochs=None the batches never end, and neither do a row's steps.")
        return self._order.steps_of(np.array(rows, np.int64), self.options.epochs)

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches that have been taken, as JSON values."""
        return self.state_at(self.cursor).model_dump(mode="json")

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved position. The ranks and the epochs may differ, but not the data or the global batch."""
        saved = parse_state(state)
        check_resumable(saved, self.state_at(self.cursor), self.shards)
        cursor = Cursor(saved.epoch, saved.step, saved.group, saved.group_step)
        self._begin(saved.bucket_batch_sizes, saved.continued, cursor)

    def continue_from(self, state: Mapping[str, Any], restart: Sequence[str] = ()) -> None:
        """Go on from a saved position under other weights, or with other sources. Each goes on where it stopped.

        A source whose rows have changed is refused, unless `restart` names it. It then starts afresh.
        """
        saved, restart = parse_state(state), [restart] if isinstance(restart, str) else list(restart)
        if not restart:
            with suppress(InputError):  # unless something has changed, the order stays just as it was
                return self.load_state_dict(state)
        continued = continuation(saved, self.state_at(self.cursor), self.shards, restart)
        return self._begin(self.options.global_batch_sizes(self.shards), continued)

    def state_at(self, cursor: Cursor) -> State:
        options, manifest, cursor = self.options, self.shards.manifest, max(cursor, self._order.first)
        settings = {
            "shuffle": options.shuffle,
            "seed": options.seed if options.shuffle else None,
            "drop_last": options.drop_last,
            **dict(self._shares),
            "source": None if self.shards.source is None else manifest.sources[self.shards.source].name,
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
            sources=self.shards.fingerprints,
            lanes=self.shards.lanes,
            bucket_starts=[bucket.start for bucket in self.shards.split.buckets],
            continued=self._order.continued_at(cursor),
            **cursor._asdict(),
        )

    @property
    def is_continued(self) -> bool:
        """Whether the run has had another order, whose epochs may have had another length."""
        return self._order.continued is not None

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
        with_plans = needs_plans(shards.manifest, self.options.position_ids)
        return prefetching(shards, self._dealt(cursor, first_epoch), attrgetter("rows"), ahead, with_plans)

    def _dealt(self, cursor: Cursor, first_epoch: int = 0) -> Iterator[RankBatch]:
        steps, epochs = self._order.walk(cursor), self.options.epochs
        while self.shards.split.rows and (epochs is None or cursor.epoch < first_epoch + epochs):
            dealt = self.deal(next(steps))
            cursor = dealt.after
            yield dealt

    def deal(self, step: Step) -> RankBatch:
        """Ranks take consecutive runs of the global batch, as equal as can be. One that gets none repeats a row."""
        rank, count = self.options.rank, len(step.rows)
        each, extra = divmod(count, self.options.world_size)
        if self.is_even and extra:
            each, extra = each + 1, 0
        start = rank * each + min(rank, extra)
        own = step.rows[start : start + each + (rank < extra)]
        repeated = step.rows[np.arange(rank, rank + max(each, 1) - len(own)) % count]
        rows, marks = np.append(own, repeated), {"index": np.append(own, np.full(len(repeated), -1))}
        if self._gives_source:
            marks[SOURCE] = self.shards.sources_of(rows)
        if step.reset is not None:
            marks["reset"] = np.full(len(rows), step.reset)
        return RankBatch(rows, marks, step.after, count)

    def _begin(self, sizes: list[int], continued: Continued | None = None, cursor: Cursor | None = None) -> None:
        options = self.options
        shuffle = Shuffle(options.seed if options.shuffle else None, options.shuffle == "blocks")
        self._order = order_of(self.shards, self._shares, shuffle, sizes, options.drop_last, continued)
        self._sizes, self.cursor = sizes, max(cursor or Cursor(), self._order.first)
        self._upcoming = self.rank_batches(self.cursor)
