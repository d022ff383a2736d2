"""The window script's one file: every epoch's windows in lane order, as TFRecords with the single feature `ids`.

An epoch's documents are shuffled with only one part or one pile in memory at a time.
Each document's place comes from the loaders' computed permutation. One pass over the parts deals the documents to
piles on disk, each for a range of places. Then each pile is read and sorted. The price is one more copy of the ids.
A pile is two files: its documents' ids, and their places and lengths as pairs of int64.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill.compat.staging import replacing
from tokenmill.compat.window_script import Documents, Options
from tokenmill.core.ragged import Array, Ragged, offsets_of
from tokenmill.core.storage.arrays import buffer_of
from tokenmill.loaders.shuffle import key_of, shuffled
from tokenmill.shards.formats.tfrecord import encode_examples
from tokenmill.shards.layouts import Windows
from tokenmill.shards.layouts.plan import Plan, gather
from tokenmill.stages.build import Build

_IDS_AT_ONCE = 1 << 20
_PILE_SIZE = 16 << 20


@dataclass(frozen=True)
class Rows:
    """Consecutive windows, planned but not yet gathered."""

    plan: Plan
    documents: Ragged

    def table(self, options: Options) -> Array:
        ids = self.documents
        # The kernels are compiled once for each type, so a few types serve every pad.
        fits = (kind for kind in (np.uint16, np.int32, np.int64) if np.can_cast(ids.values.dtype, kind))
        dtype = next(kind for kind in fits if np.iinfo(kind).min <= options.pad <= np.iinfo(kind).max)
        return gather(self.plan, ids.values, ids.offsets, options.n_ctx, options.pad, dtype)

    def records(self, options: Options) -> Array:
        return encode_examples({"ids": self.table(options)}).values


def windows_of(documents: Iterable[Ragged], options: Options) -> Iterator[Rows]:
    """One epoch's windows, about a million ids at a time. Lane groups run across the runs that `documents` gives."""
    layout = Windows(length=options.n_ctx, lanes=options.batch_size, tail=options.tail)
    at_once = max(_IDS_AT_ONCE // options.n_ctx, 1)
    for groups in _whole_groups(documents, options.batch_size, options.keep_last_group):
        plan = layout.plan(groups.lengths)
        for first in range(0, len(plan), at_once):
            offsets = plan.offsets[first : first + at_once + 1]
            spans = slice(offsets[0], offsets[-1])
            some = Plan.of_spans(offsets - offsets[0], plan.document[spans], plan.start[spans], plan.length[spans])
            yield Rows(some, groups)


def _whole_groups(documents: Iterable[Ragged], lanes: int, keep_last: bool) -> Iterator[Ragged]:
    left: Ragged | None = None
    for run in documents:
        left = Ragged.join([left, run]) if left else run
        while len(left) >= lanes:
            enough = int(np.searchsorted(left.offsets, _IDS_AT_ONCE))
            stop = min(enough // lanes + 1, len(left) // lanes) * lanes
            yield left.slice(0, stop)
            left = left.slice(stop, len(left))
    if left and keep_last:
        yield left


def _epoch(build: Build, parts: Sequence[Documents], options: Options, epoch: int, scratch: Path) -> Iterator[Ragged]:
    loaded = (part.load(build.store) for part in parts)
    if not options.shuffle:
        return loaded
    piles = 1 + sum(part.ids.values.size + part.ids.offsets.size for part in parts) // _PILE_SIZE
    return in_shuffled_order(loaded, sum(part.kept for part in parts), piles, key_of(options.seed, epoch), scratch)


def write_windows(build: Build, parts: Sequence[Documents], options: Options) -> dict[str, dict[str, int]]:
    """Replace the build's file. Gives the counts of one epoch's documents, and of the whole file's windows."""
    written = fillers = 0
    ahead: deque[Future[Array]] = deque()
    with replacing(build) as draft, draft.open("wb") as file, ThreadPoolExecutor(build.runtime.workers) as pool:
        for epoch in range(options.epochs):
            for rows in windows_of(_epoch(build, parts, options, epoch, draft.parent), options):
                written += len(rows.plan)
                fillers += int(np.count_nonzero(rows.plan.row_lengths == 0))
                ahead.append(pool.submit(rows.records, options))
                if len(ahead) > 2 * build.runtime.workers:
                    file.write(ahead.popleft().result().data)
        file.writelines(records.result().data for records in ahead)
    read, long_enough = sum(part.read for part in parts), sum(part.kept for part in parts)
    last_group = 0 if options.keep_last_group else long_enough % options.batch_size
    dropped = {"too_short": read - long_enough, "last_group": last_group}
    return {
        "documents": {"read": read, "kept": long_enough - last_group, **dropped},
        "windows": {"written": written, "padding_only": fillers},
    }


def in_shuffled_order(parts: Iterable[Ragged], count: int, piles: int, key: int, scratch: Path) -> Iterator[Ragged]:
    """`count` is the parts' number of documents. The order depends on nothing else but `key`."""
    starts, first = np.arange(piles + 1) * -(-count // piles), 0
    dtypes: dict[int, np.dtype[Any]] = {}
    for part in filter(len, parts):
        places = shuffled(np.arange(first, first + len(part)), count, key)
        first += len(part)
        order = np.argsort(places)
        places, dealt = places[order], part.take(order)
        bounds = np.searchsorted(places, starts)
        for pile in np.flatnonzero(np.diff(bounds)).tolist():
            start, stop = bounds[pile : pile + 2]
            some = dealt.slice(start, stop)
            _append(scratch / f"{pile}.ids", some.values)
            _append(scratch / f"{pile}.index", np.stack([places[start:stop], some.lengths], axis=1))
            dtypes[pile] = some.values.dtype
    for pile, dtype in sorted(dtypes.items()):
        places, lengths = _take(scratch / f"{pile}.index", np.dtype(np.int64)).reshape(-1, 2).T
        yield Ragged(_take(scratch / f"{pile}.ids", dtype), offsets_of(lengths)).take(np.argsort(places))


def _append(path: Path, array: Array) -> None:
    with path.open("ab") as file:
        file.write(buffer_of(array))


def _take(path: Path, dtype: np.dtype[Any]) -> Array:
    array = np.fromfile(path, dtype)
    path.unlink()
    return array
