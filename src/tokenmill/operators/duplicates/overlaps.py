"""The helpers of `decontaminate`: one indexes the benchmarks' n-grams, and the other finds them in a part.

The index is the n-grams' sorted 64-bit hashes, so it is exact whatever its size. A Bloom filter clears
nearly every other n-gram without a search.
"""

import unicodedata
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from tokenmill import sources
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, Ragged, Texts, offsets_of
from tokenmill.operators.base import Operator
from tokenmill.operators.columns import TEXT, Batch, Columns
from tokenmill.sources import InputFile, Piece, Reading

INDEX = ".index"
"""The distinct hashes of all the benchmarks' n-grams, rising."""
HOLDERS = ".holders"
"""For each of those, the items that have it. Items are numbered through all the benchmarks."""
ITEM_BENCHMARKS, ITEM_ORIGINS = ".item_benchmarks", ".item_origins"
SHORT_ITEMS = ".short_items"
"""For each benchmark, how many of its items are too short to have an n-gram."""

SHARED = ".shared"
"""For each record, how many of its n-grams the index has."""
PLACES = ".places"
"""Where the index has them, in the order of the records and their text."""
START, STOP = ".start", ".stop"
"""The bytes of each record's first unbroken run of such n-grams."""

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


def _blocks(texts: Texts) -> Iterator[tuple[int, Texts]]:
    """Runs of texts whose n-grams stay in the processor's cache, each with the number of its first."""
    firsts = np.searchsorted(texts.offsets, np.arange(0, len(texts.values), _BYTES_AT_ONCE)).tolist()
    return ((first, texts.slice(first, stop)) for first, stop in pairwise(sorted({*firsts, len(texts)})))


def _joined(arrays: list[Array]) -> Array:
    return np.concatenate([np.empty(0, np.int64), *arrays])


class IndexBenchmarks(Operator):
    """It reads nothing of a part, so it runs once and all parts share its columns. Their entries are not records.

    Each column of a benchmark is indexed apart, so a question is found without its answer.
    """

    version = 1

    benchmarks: tuple[FoundBenchmark, ...]
    ngram: int

    def keyed(self) -> dict[str, Any]:
        files = [[(file.name, Piece(file=file).identity) for file in one.files] for one in self.benchmarks]
        readings = [one.reading.model_dump(mode="json") for one in self.benchmarks]
        return super().keyed() | {"benchmarks": [files, readings], "unicode": unicodedata.unidata_version}

    def reads(self) -> tuple[()]:
        return ()

    def writes(self) -> list[str]:
        return [INDEX, HOLDERS, ITEM_BENCHMARKS, ITEM_ORIGINS, SHORT_ITEMS]

    def compute(self, batch: Batch) -> Columns:
        from tokenmill.operators.duplicates.ngrams import hash_ngrams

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
        return {
            INDEX: distinct,
            HOLDERS: Ragged(items, offsets_of(counts)),
            ITEM_BENCHMARKS: benchmark_of,
            ITEM_ORIGINS: Texts.of(origins),
            SHORT_ITEMS: short,
        }


class FindOverlaps(Operator):
    version = 1

    ngram: int

    def reads(self) -> list[str]:
        return [TEXT, INDEX]

    def writes(self) -> list[str]:
        return [SHARED, PLACES, START, STOP]

    def compute(self, batch: Batch) -> Columns:
        return find_overlaps(batch.text, batch[INDEX], self.ngram)


def find_overlaps(texts: Texts, index: Array, n: int) -> dict[str, Array]:
    from tokenmill.operators.duplicates.ngrams import hash_ngrams, sieve_of, sift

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
    return {SHARED: counts, PLACES: _joined(grams), START: start, STOP: stop}
