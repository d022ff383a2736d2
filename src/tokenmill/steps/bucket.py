"""Bucket: each shard's rows in length order, and at each release the bounds from the summed histograms."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tokenmill.engine.runner import Runner
from tokenmill.engine.step import Step
from tokenmill.frozen import Frozen
from tokenmill.layouts import bucket_starts
from tokenmill.manifest import Bucket, Column
from tokenmill.ragged import Array
from tokenmill.recipe.layouts import Buckets
from tokenmill.steps.job import Job
from tokenmill.steps.window import WindowedPart
from tokenmill.storage import arrays
from tokenmill.storage.folder import File
from tokenmill.storage.store import Store


class Ordered(Frozen):
    """For each distinct `length`, `histogram` has the `count` of rows and the longest of them in every field."""

    order: File
    histogram: File


class Order(Step[Ordered]):
    stage = "bucket"
    version = 1
    result = Ordered
    cheap = True

    lengths: File
    by: str

    def run(self, store: Store) -> Ordered:
        lengths = store.read_arrays(self.lengths)
        order = np.argsort(lengths[f"of {self.by}"], kind="stable").astype(np.uint32)
        length, first, count = np.unique(lengths[f"of {self.by}"][order], return_index=True, return_counts=True)
        longest = {name: np.maximum.reduceat(some[order], first) for name, some in lengths.items()}
        return Ordered(
            order=store.ship_one("order", arrays.pack({"order": order})),
            histogram=store.keep_arrays(length=length.astype(np.int64), count=count, **longest),
        )

    def guess(self, store: Store) -> Ordered:
        return Ordered(order=self.unknown_file("order"), histogram=self.unknown_file("histogram"))


def bucketed_field(job: Job) -> str | None:
    layout = job.recipe.layout
    return (layout.by or next(iter(job.recipe.token_fields))) if isinstance(layout, Buckets) else None


def bucket_parts(job: Job, parts: Iterable[WindowedPart], run: Runner) -> dict[tuple[int, str], Ordered]:
    """By part and split."""
    if (by := bucketed_field(job)) is None:
        return {}
    shards = [(part.encoded.part, *split) for part in parts for split in part.windowed.splits.items()]
    ordered = run.all(Order(**part.about, lengths=planned.lengths, by=by) for part, _, planned in shards)
    return {(part.index, split): order for (part, split, _), order in zip(shards, ordered, strict=True)}


def choose_buckets(
    layout: Buckets, columns: Sequence[Column], histograms: Sequence[Mapping[str, Array]]
) -> tuple[tuple[Bucket, ...], list[tuple[int, ...]]]:
    """A split's buckets, and how many rows each of its shards has in each."""
    every = {name: np.concatenate([histogram[name] for histogram in histograms]) for name in histograms[0]}
    distinct, place = np.unique(every["length"], return_inverse=True)
    starts = bucket_starts(distinct, np.bincount(place, every["count"]).astype(np.int64), layout.count, layout.bounds)

    def bucket_of(lengths: Array) -> Array:
        return np.searchsorted(starts, lengths, "right") - 1

    buckets, of_entry = [], bucket_of(every["length"])
    for index, start in enumerate(starts):
        inside = of_entry == index
        longest = {
            column.name: every[f"of {column.follows or column.name}"][inside].max()
            for column in columns
            if column.shape == "ragged"
        }
        count = every["count"][inside]
        buckets.append(Bucket(start=start, rows=count.sum(), tokens=count @ every["length"][inside], longest=longest))
    rows = [np.bincount(bucket_of(some["length"]), some["count"], len(starts)).astype(np.int64) for some in histograms]
    return tuple(buckets), [tuple(some.tolist()) for some in rows]
