"""Bucket: each shard's rows in length order, and at each release the bounds from the summed histograms."""

from collections.abc import Mapping, Sequence
from typing import Self, TypeAlias

import numpy as np

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array
from tokenmill.core.storage import arrays
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine.group import Collection
from tokenmill.engine.runner import Runner
from tokenmill.engine.stats import Stats
from tokenmill.engine.step import Step
from tokenmill.engine.step_runner import StepRunner
from tokenmill.recipe.schema import Schema
from tokenmill.shards.columns import Column
from tokenmill.shards.layouts.base import Layout
from tokenmill.shards.manifest import Bucket
from tokenmill.stages.parts import DraftShard, Ordered, WindowedPart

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
            order=store.publish_one("order", arrays.pack({"order": order})),
            histogram=store.put_arrays(length=length.astype(np.int64), count=count, **longest),
        )


def bucket(run: Runner, schema: Schema, parts: Collection[WindowedPart]) -> Collection[WindowedPart]:
    """The parts, with each shard's order. A layout without buckets needs none."""
    by = schema.recipe.filled_layout.bucketed_by
    return run.map("bucket", bucket_part, parts, by) if by else parts


def bucket_part(run: StepRunner, part: WindowedPart, by: str) -> WindowedPart:
    shards = {}
    for split, shard in part.shards.items():
        ordered = run.cached(Order(**part.about(), lengths=shard.lengths, by=by))
        shards[split] = shard.model_copy(update={"ordered": ordered})
    return part.model_copy(update={"shards": shards})


class Histograms(Stats):
    """The files of some shards' histograms, by split."""

    files: dict[str, tuple[File, ...]] = {}

    def compact(self, run: StepRunner) -> Self:
        files = {
            split: some if len(some) == 1 else (run.cached(SumHistograms(label=split, histograms=some)).file,)
            for split, some in self.files.items()
        }
        return type(self)(files=files)


class Summed(Frozen):
    file: File


class SumHistograms(Step[Summed]):
    stage = "bucket"
    version = 1
    result = Summed
    cheap = True
    counted = False

    histograms: tuple[File, ...]

    def run(self, store: Store) -> Summed:
        return Summed(file=store.put_arrays(**_sum_files(self.histograms, store)))


def _histograms_of(run: StepRunner, part: WindowedPart) -> Histograms:
    return Histograms(
        files={split: (shard.ordered.histogram,) for split, shard in part.shards.items() if shard.ordered}
    )


def _sum_files(files: Sequence[File], store: Store) -> Histogram:
    """Only the running sum is held, and no file is kept open."""
    total = _summed([store.read_arrays(files[0])])
    for file in files[1:]:
        total = _summed([total, store.read_arrays(file)])
    return total


def _summed(histograms: Sequence[Histogram]) -> Histogram:
    every = {name: np.concatenate([histogram[name] for histogram in histograms]) for name in histograms[0]}
    order = np.argsort(every["length"], kind="stable")
    firsts = np.unique(every["length"][order], return_index=True)[1]
    return {name: (np.add if name == "count" else np.maximum).reduceat(a[order], firsts) for name, a in every.items()}


def split_histograms(run: Runner, schema: Schema, parts: Collection[WindowedPart]) -> dict[str, Histogram]:
    """One for each split that has rows, if the layout has buckets."""
    if not schema.recipe.filled_layout.bucketed_by:
        return {}
    found = run.reduce("bucket", _histograms_of, parts, about="histograms", light=True)
    return {split: _sum_files(files, run.store) for split, files in found.files.items()}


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


def bucket_rows(shard: DraftShard, buckets: Sequence[Bucket], store: Store) -> tuple[int, ...]:
    """How many of a shard's rows are in each bucket."""
    if not buckets:
        return ()
    assert shard.ordered is not None
    histogram = store.read_arrays(shard.ordered.histogram)
    bucket = np.searchsorted([one.start for one in buckets], histogram["length"], "right") - 1
    return tuple(np.bincount(bucket, histogram["count"], len(buckets)).astype(np.int64).tolist())
