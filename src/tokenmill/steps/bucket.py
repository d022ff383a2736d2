"""Bucket: each shard's rows in length order, and at each release the bounds from the summed histograms."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tokenmill.columns import Column
from tokenmill.engine.part import Part
from tokenmill.engine.results import Ordered
from tokenmill.engine.step import Step
from tokenmill.layouts.base import Layout
from tokenmill.manifest import Bucket, Split
from tokenmill.ragged import Array
from tokenmill.steps.build import Setup
from tokenmill.storage import arrays
from tokenmill.storage.folder import File
from tokenmill.storage.store import Store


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


def bucket_part(setup: Setup, part: Part) -> Part:
    """The part, with each shard's order. A layout without buckets needs none."""
    if (by := setup.recipe.filled_layout.bucketed_by) is None:
        return part
    if part.accounts is None:
        raise part.lacks("window")
    shards = {}
    for split, shard in part.shards.items():
        ordered = setup.performer.perform(Order(**part.about(), lengths=shard.lengths, by=by))
        shards[split] = shard.model_copy(update={"ordered": ordered})
    return replace(part, shards=shards)


def orders_of(split: Split, name: str, parts: Sequence[Part]) -> Iterator[Ordered]:
    for shard in split.shards:
        if (ordered := parts[shard.part].shards[name].ordered) is None:
            raise parts[shard.part].lacks("bucket")
        yield ordered


def with_buckets(split: Split, name: str, parts: Sequence[Part], layout: Layout, columns: Sequence[Column]) -> Split:
    """The split, with its buckets and its shards' orders if the layout has buckets."""
    if layout.bucketed_by is None or not split.shards:
        return split
    orders, store = list(orders_of(split, name, parts)), parts[0].store
    histograms = [{key: array.copy() for key, array in store.read_arrays(one.histogram).items()} for one in orders]
    buckets, rows = _choose_buckets(layout, columns, histograms)
    shards = (
        shard.model_copy(update={"order": ordered.order, "bucket_rows": counts})
        for shard, ordered, counts in zip(split.shards, orders, rows, strict=True)
    )
    return split.model_copy(update={"shards": tuple(shards), "buckets": buckets})


def _choose_buckets(
    layout: Layout, columns: Sequence[Column], histograms: Sequence[Mapping[str, Array]]
) -> tuple[tuple[Bucket, ...], list[tuple[int, ...]]]:
    """A split's buckets, and how many rows each of its shards has in each."""
    every = {name: np.concatenate([histogram[name] for histogram in histograms]) for name in histograms[0]}
    distinct, position = np.unique(every["length"], return_inverse=True)
    starts = layout.bucket_starts(distinct, np.bincount(position, every["count"]).astype(np.int64))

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
