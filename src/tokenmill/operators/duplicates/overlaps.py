"""The helpers of `decontaminate`: one indexes the benchmarks' n-grams, and the other finds them in a part.

The index is the n-grams' sorted 64-bit hashes, so it is exact whatever its size. A Bloom filter clears
nearly every other n-gram without a search. `passages` finds what n-grams cannot.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from tokenmill import sources
from tokenmill.core.errors import InputError
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, Ragged, Texts, offsets_of
from tokenmill.operators.base import Operator
from tokenmill.operators.columns import TEXT, Batch, Columns
from tokenmill.sources import InputFile, Piece, Reading

if TYPE_CHECKING:
    from tokenmill.operators.duplicates.ngrams import Words

INDEX = ".index"
"""The distinct hashes of all the benchmarks' n-grams, rising."""
HOLDERS = ".holders"
"""For each of those, and then for each passage, the items that have it, numbered through all the benchmarks."""
PASSAGES = (".words", ".breaks", ".bounds", ".seeds", ".seed_places", ".seed_passages")
"""The arrays of `Passages`."""
ITEM_BENCHMARKS, ITEM_ORIGINS = ".item_benchmarks", ".item_origins"
SHORT_ITEMS = ".short_items"
"""For each benchmark, how many of its items are too short to be found."""

SHARED = ".shared"
"""For each record, how many of the n-grams and passages it has."""
PLACES = ".places"
"""Where HOLDERS has them, in the order of the records and their text."""
START, STOP = ".start", ".stop"
"""The bytes of each record's first unbroken run of such n-grams, or else of its first passage."""

FEWEST_WORDS = 8
"""An item of fewer words than an n-gram is found whole, from so many. A shorter one could be anyone's."""
_BYTES_AT_ONCE = 1 << 18
_ADVICE_TO_SKIP = re.compile(r"[.,]? [Oo]r (set )?clean\.bad_records: skip")


class FoundBenchmark(Frozen):
    """A benchmark's files, and how to read them."""

    files: tuple[InputFile, ...]
    reading: Reading

    def items(self) -> Iterator[tuple[list[str], tuple[Texts, ...]]]:
        """Runs of its items: the `file:line` of each, and their columns. None is skipped, since it could then leak."""
        try:
            yield from self._items()
        except InputError as error:
            message = _ADVICE_TO_SKIP.sub("", str(error)).replace("the field's column:", "its columns:")
            raise InputError(message) from None

    def _items(self) -> Iterator[tuple[list[str], tuple[Texts, ...]]]:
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

    Each column of a benchmark is indexed apart, so a question is found without its answer, and also with the others.
    """

    version = 2

    benchmarks: tuple[FoundBenchmark, ...]
    ngram: int

    def keyed(self) -> dict[str, Any]:
        files = [[(file.name, Piece(file=file).identity) for file in one.files] for one in self.benchmarks]
        readings = [one.reading.model_dump(mode="json") for one in self.benchmarks]
        return super().keyed() | {"benchmarks": [files, readings], "unicode": unicodedata.unidata_version}

    def reads(self) -> tuple[()]:
        return ()

    def writes(self) -> list[str]:
        return [INDEX, HOLDERS, *PASSAGES, ITEM_BENCHMARKS, ITEM_ORIGINS, SHORT_ITEMS]

    def compute(self, batch: Batch) -> Columns:
        from tokenmill.operators.duplicates.ngrams import hash_ngrams
        from tokenmill.operators.duplicates.passages import index_passages

        origins, every_item = list[str](), list[tuple[str, ...]]()
        numbers, hashes, holders = list[int](), [], []
        for number, benchmark in enumerate(self.benchmarks):
            for places, columns in benchmark.items():
                for first, block in (block for column in columns for block in _blocks(column)):
                    grams = hash_ngrams(block, self.ngram)
                    hashes.append(grams.values)
                    holders.append(np.repeat(len(origins) + first + np.arange(len(block)), grams.lengths))
                origins += places
                every_item += zip(*(column.strings() for column in columns), strict=True)
                numbers += [number] * len(places)
        every, items = _joined(hashes), _joined(holders)
        distinct, counts = np.unique(every, return_counts=True)
        benchmark_of = np.array(numbers, np.int64)
        passages, owners = index_passages(every_item, min(FEWEST_WORDS, self.ngram), self.ngram)
        items = np.concatenate([items[np.lexsort((items, every))], owners]).astype(np.int32)
        short = np.bincount(np.delete(benchmark_of, items), minlength=len(self.benchmarks))
        return {
            INDEX: distinct,
            HOLDERS: Ragged(items, offsets_of(np.concatenate([counts, np.ones_like(owners)]))),
            **dict(zip(PASSAGES, passages, strict=True)),
            ITEM_BENCHMARKS: benchmark_of,
            ITEM_ORIGINS: Texts.of(origins),
            SHORT_ITEMS: short,
        }


class FindOverlaps(Operator):
    version = 2

    ngram: int

    def reads(self) -> list[str]:
        return [TEXT, INDEX, *PASSAGES]

    def writes(self) -> list[str]:
        return [SHARED, PLACES, START, STOP]

    def compute(self, batch: Batch) -> Columns:
        return find_overlaps(batch.text, batch[INDEX], [batch[name] for name in PASSAGES], self.ngram)


def find_overlaps(texts: Texts, index: Array, passage_arrays: Sequence[Array], n: int) -> dict[str, Array]:
    from tokenmill.operators.duplicates.ngrams import sieve_of, words_of
    from tokenmill.operators.duplicates.passages import Passages, find_passages

    passages = Passages(*passage_arrays)
    sieve, seed_sieve = sieve_of(index), sieve_of(passages.seeds)
    runs = [np.empty((0, 4), np.int64)]
    for first, block in _blocks(texts):
        words = words_of(block)
        whole = find_passages(words, passages, seed_sieve, n)
        whole[:, 1] += len(index)
        found = np.concatenate([_find_ngrams(words, index, sieve, n), whole])
        found[:, 2:] -= block.offsets[found[:, :1]]
        found[:, 0] += first
        runs.append(found[np.argsort(found[:, 0], kind="stable")])
    records, places, starts, stops = np.concatenate(runs).T
    found_in, firsts = np.unique(records, return_index=True)
    start, stop = np.zeros((2, len(texts)), np.int64)
    start[found_in], stop[found_in] = starts[firsts], stops[firsts]
    return {SHARED: np.bincount(records, minlength=len(texts)), PLACES: places.copy(), START: start, STOP: stop}


def _find_ngrams(texts: "Words", index: Array, sieve: Array, n: int) -> Array:
    """A row for each n-gram that the index has: its text, its place there, its first byte, and the end of its run."""
    from tokenmill.operators.duplicates.ngrams import hash_runs, sift

    words, starts, stops = texts
    hashes = hash_runs(words.values, n)
    at = sift(hashes, sieve)
    places, owners = np.searchsorted(index, hashes[at]), np.searchsorted(words.offsets, at, "right") - 1
    is_there = (index.take(places, mode="clip") == hashes[at]) & (at + n <= words.offsets[owners + 1])
    at, places, owners = at[is_there], places[is_there], owners[is_there]
    run_ends = np.flatnonzero(np.append((np.diff(at) > 1) | (np.diff(owners) > 0), True))
    lasts = at[run_ends[np.searchsorted(run_ends, np.arange(len(at)))]] + n - 1
    return np.stack([owners, places, starts[at], stops[lasts]], axis=1)
