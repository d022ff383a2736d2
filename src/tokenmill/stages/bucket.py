"""Bucket: each shard's rows in length order, and at each release the bounds from the summed histograms."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from tokenmill.core.ragged import Array
from tokenmill.core.storage import arrays
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine.bundles import look_over
from tokenmill.engine.group import Arrays, Group
from tokenmill.engine.part import Part
from tokenmill.engine.performer import Performer
from tokenmill.engine.results import DraftShard, Ordered
from tokenmill.engine.step import Step
from tokenmill.shards.columns import Column
from tokenmill.shards.layouts.base import Layout
from tokenmill.shards.manifest import Bucket
from tokenmill.stages.build import Setup

Histogram: TypeAlias = Mapping[str, Array]
"""As `Ordered` describes it."""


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


def _histograms_of(steps: Performer, group: Group) -> Arrays:
    """Each split's summed histogram. Its arrays are named `<split>/<array>`."""
    found = defaultdict(list)
    for part in group.parts(steps.store):
        for split, shard in part.shards.items():
            found[split].append(_histogram(part, shard, steps.store))
    named = {f"{split}/{name}": array for split, some in found.items() for name, array in _summed(some).items()}
    return Arrays.of(named, group, steps.store)


def _histogram(part: Part, shard: DraftShard, store: Store) -> dict[str, Array]:
    if shard.ordered is None:
        raise part.lacks("bucket")
    return {name: array.copy() for name, array in store.read_arrays(shard.ordered.histogram).items()}


def _summed(histograms: Sequence[Histogram]) -> Histogram:
    every = {name: np.concatenate([histogram[name] for histogram in histograms]) for name in histograms[0]}
    order = np.argsort(every["length"], kind="stable")
    firsts = np.unique(every["length"][order], return_index=True)[1]
    return {name: (np.add if name == "count" else np.maximum).reduceat(a[order], firsts) for name, a in every.items()}


def split_histograms(setup: Setup, groups: Sequence[Group]) -> dict[str, Histogram]:
    """For each split that has rows, if the layout has buckets."""
    summed: dict[str, Histogram] = {}
    if setup.recipe.filled_layout.bucketed_by:
        for found in look_over(setup.performer, Order.stage, _histograms_of, groups):
            named = Arrays(held=found.read(setup.store))
            for split in setup.recipe.split_names:
                if histogram := named.read(setup.store, f"{split}/"):
                    summed[split] = _summed([summed[split], histogram]) if split in summed else histogram
    return summed


def choose_buckets(layout: Layout, columns: Sequence[Column], histogram: Histogram) -> tuple[Bucket, ...]:
    length, count = histogram["length"], histogram["count"]
    starts, buckets = layout.bucket_starts(length, count), []
    for start, inside in zip(starts, np.split(np.arange(len(length)), length.searchsorted(starts[1:])), strict=True):
        longest = {
            column.name: histogram[f"of {column.follows or column.name}"][inside].max()
            for column in columns
            if column.shape == "ragged"
        }
        tokens = count[inside] @ length[inside]
        buckets.append(Bucket(start=start, rows=count[inside].sum(), tokens=tokens, longest=longest))
    return tuple(buckets)


def bucket_rows(part: Part, shard: DraftShard, buckets: Sequence[Bucket]) -> tuple[int, ...]:
    """How many of a shard's rows are in each bucket."""
    if not buckets:
        return ()
    histogram = _histogram(part, shard, part.store)
    bucket = np.searchsorted([one.start for one in buckets], histogram["length"], "right") - 1
    return tuple(np.bincount(bucket, histogram["count"], len(buckets)).astype(np.int64).tolist())
