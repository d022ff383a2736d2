"""The steps of `decontaminate`: indexing the benchmarks' n-grams, and finding them in a part.

The index is the n-grams' sorted 64-bit hashes, so it is exact whatever its size. A Bloom filter clears
nearly every other n-gram without a search.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from tokenmill import sources
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, Ragged, Texts, offsets_of
from tokenmill.core.settings import TRAIN
from tokenmill.core.storage.columns import ArrayColumn, TextColumn
from tokenmill.core.storage.store import Store
from tokenmill.engine.selection import Splitting
from tokenmill.engine.step import Step
from tokenmill.operators.base import joined_texts
from tokenmill.sources import InputFile, Piece, Reading

_BYTES_AT_ONCE = 1 << 18


class FoundBenchmark(Frozen):
    """A benchmark's files, and how to read them."""

    files: tuple[InputFile, ...]
    reading: Reading

    def items(self) -> Iterator[tuple[list[str], tuple[Texts, ...]]]:
        """Runs of its items: the `file:line` of each, and their columns."""
        for pieces in ((Piece(file=file),) for file in self.files):
            for raw in sources.read_parts(pieces, self.reading):
                names = sources.origins_of(pieces, raw.members)
                places = zip(raw.piece.tolist(), raw.line.tolist(), strict=True)
                yield [f"{names[piece][0]}:{names[piece][1] + line}" for piece, line in places], raw.columns


class Index(Frozen):
    """Every benchmark's n-grams. Items are numbered through all the benchmarks, and `origins` has one text for each.

    The file of `hashes` also has, for each hash, its `holders` from one of `offsets` to the next; for each item, its
    `benchmark`; and for each benchmark, how many items are too `short` to have an n-gram.
    """

    hashes: ArrayColumn
    origins: TextColumn


def _blocks(texts: Texts) -> Iterator[tuple[int, Texts]]:
    """Runs of texts whose n-grams stay in the processor's cache, each with the number of its first."""
    firsts = np.searchsorted(texts.offsets, np.arange(0, len(texts.values), _BYTES_AT_ONCE)).tolist()
    return ((first, texts.slice(first, stop)) for first, stop in pairwise(sorted({*firsts, len(texts)})))


def _joined(arrays: list[Array]) -> Array:
    return np.concatenate([np.empty(0, np.int64), *arrays])


class IndexBenchmarks(Step[Index]):
    """Each column is indexed apart, so a question is found without its answer."""

    stage = "process"
    version = 1
    result = Index

    benchmarks: tuple[FoundBenchmark, ...]
    ngram: int
    unicode_version: str

    def keyed(self) -> dict[str, Any]:
        files = [[(file.name, Piece(file=file).identity) for file in one.files] for one in self.benchmarks]
        readings = [one.reading.model_dump(mode="json") for one in self.benchmarks]
        return super().keyed() | {"benchmarks": [files, readings]}

    def run(self, store: Store) -> Index:
        from tokenmill.operators.ngrams import hash_ngrams

        origins: list[str] = []
        numbers, hashes, holders = list[int](), [], []
        for number, benchmark in enumerate(self.benchmarks):
            for places, columns in benchmark.items():
                for first, block in (block for column in columns for block in _blocks(column)):
                    grams = hash_ngrams(block, self.ngram).hashes
                    hashes.append(grams.values.copy())
                    holders.append(np.repeat(len(origins) + first + np.arange(len(block)), grams.lengths))
                origins += places
                numbers += [number] * len(places)
        every, items = _joined(hashes), _joined(holders)
        distinct, counts = np.unique(every, return_counts=True)
        benchmark_of = np.array(numbers, np.int64)
        short = np.bincount(np.delete(benchmark_of, items), minlength=len(self.benchmarks))
        items = items[np.lexsort((items, every))].astype(np.int32)
        file = store.keep_arrays(
            values=distinct, offsets=offsets_of(counts), holders=items, benchmark=benchmark_of, short=short
        )
        return Index(hashes=ArrayColumn(file=file), origins=TextColumn.keep(Texts.of(origins), store, bulk=False))

    def guess(self, store: Store) -> Index:
        origins = TextColumn(file=self.unknown_file("origins"), size=0)
        return Index(hashes=ArrayColumn(file=self.unknown_file()), origins=origins)


def find_overlaps(texts: Texts, index: Array, n: int) -> dict[str, Array]:
    """`values` counts each text's n-grams that the index has, and `grams` has their places in it, in order.

    A text's first unbroken run of them is its bytes from `start` to `stop`.
    """
    from tokenmill.operators.ngrams import hash_ngrams, sieve_of, sift

    sieve = sieve_of(index)
    counts, start, stop = np.zeros((3, len(texts)), np.int64)
    grams = []
    for first, block in _blocks(texts):
        hashes, starts, stops = hash_ngrams(block, n)
        at = sift(hashes.values, sieve)
        places = np.searchsorted(index, hashes.values[at])
        is_there = index.take(places, mode="clip") == hashes.values[at]
        if not len(at := at[is_there]):
            continue
        grams.append(places[is_there])
        owners = np.searchsorted(hashes.offsets, at, "right") - 1
        records, firsts, found = np.unique(owners, return_index=True, return_counts=True)
        run_ends = np.flatnonzero(np.append((np.diff(at) > 1) | (np.diff(owners) > 0), True))
        counts[first + records] = found
        start[first + records] = starts[at[firsts]] - block.offsets[records]
        stop[first + records] = stops[at[run_ends[np.searchsorted(run_ends, firsts)]]] - block.offsets[records]
    return {"values": counts, "grams": _joined(grams), "start": start, "stop": stop}


def grams_in(found: dict[str, Array]) -> Ragged:
    """For each record, the places in the index of the n-grams that it shares."""
    return Ragged(found["grams"], offsets_of(found["values"]))


class FindOverlaps(Step[ArrayColumn]):
    stage = "process"
    version = 1
    result = ArrayColumn

    texts: tuple[TextColumn, ...]
    index: ArrayColumn
    ngram: int

    def run(self, store: Store) -> ArrayColumn:
        found = find_overlaps(joined_texts(self.texts, store), self.index.read(store), self.ngram)
        return ArrayColumn(file=store.keep_arrays(**found))

    def guess(self, store: Store) -> ArrayColumn:
        return ArrayColumn(file=self.unknown_file())


class CountInTrain(Step[ArrayColumn]):
    """The same counts, with 0 for the records that are held out. It is apart so that new splits repeat no search."""

    stage = "select"
    version = 1
    result = ArrayColumn
    cheap = True

    counts: ArrayColumn
    hashes: ArrayColumn
    splitting: Splitting

    def run(self, store: Store) -> ArrayColumn:
        in_train = (np.array(self.splitting.names) == TRAIN)[self.splitting.assign(self.hashes.read(store))]
        return ArrayColumn(file=store.keep_arrays(values=self.counts.read(store) * in_train))

    def guess(self, store: Store) -> ArrayColumn:
        return ArrayColumn(file=self.unknown_file())
