"""`decontaminate`: drops the train records that share a run of words with a benchmark's item, or hold a short one."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from tokenmill.core.blocks import Quoted, Samples, Section, Table
from tokenmill.core.display import excerpt, plural, share
from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Ragged, offsets_of
from tokenmill.core.settings import SourceColumns, as_list, path_alone
from tokenmill.core.storage.folder import digest_of
from tokenmill.core.storage.urls import redact
from tokenmill.operators.base import Context, Operator
from tokenmill.operators.columns import IN_TRAIN, VALUE, Batch, Columns, Rule
from tokenmill.operators.duplicates import overlaps
from tokenmill.operators.duplicates.overlaps import FindOverlaps, FoundBenchmark, IndexBenchmarks
from tokenmill.operators.evidence import Evidence, Passage, Tally
from tokenmill.operators.sections import dropped_examples
from tokenmill.sources import Reading, Wanted, find_files
from tokenmill.sources.settings import Clean, Source

_PART_SIZE = 1 << 20
_MOSTLY_SHORT = 0.5


class Benchmark(Source):
    """One entry of `against`: a source, and its columns that must not be trained on."""

    columns: Annotated[SourceColumns, Field(min_length=1)] = ("text",)

    @model_validator(mode="after")
    def _is_not_trained_on(self) -> Self:
        if self.split or self.weight:
            raise ValueError("a benchmark is not part of the dataset, so it has no split or weight. Remove that")
        if self.set:
            raise ValueError("only a benchmark's own columns are searched for, so it has no set. Remove that")
        return self

    @property
    def title(self) -> str:
        paths = [self.path] if isinstance(self.path, str) else self.path or (self.files or {}).values()
        return self.name or redact(", ".join(paths))

    def find(self, base: str) -> FoundBenchmark:
        """It reads the first items, so that a wrong column is refused before any work."""
        wanted = tuple(Wanted(column=column, joiner="\n", text=False) for column in self.columns)
        files = find_files(self, base, exclude=(), workers=1).files
        found = FoundBenchmark(files=tuple(files), reading=Reading.of(self, Clean(), wanted, _PART_SIZE))
        if not any(places for places, _ in found.items()):
            raise InputError(f"{self.title} has no items. Check its path")
        return found


class Decontaminate(Operator):
    """Its helpers do the search. It only spares the records that are held out, so new splits repeat no search."""

    version = 1
    stage = "select"
    cheap = True
    measures = ()

    kind: Literal["decontaminate"] = "decontaminate"
    against: Annotated[
        tuple[Annotated[Benchmark, BeforeValidator(path_alone)], ...], BeforeValidator(as_list), Field(min_length=1)
    ]
    ngram: int = Field(13, ge=1, le=1000)
    _found: tuple[FoundBenchmark, ...] = ()

    def resolve(self, context: Context) -> Self:
        resolved = self.model_copy()
        resolved._found = tuple(benchmark.find(context.base) for benchmark in self.against)
        return resolved

    def contents(self) -> dict[str, str]:
        return {file.name: digest_of(file.fingerprint.encode()) for found in self._found for file in found.files}

    def keyed(self) -> dict[str, Any]:
        return {"version": self.version}

    def helpers(self) -> list[Operator]:
        return [IndexBenchmarks(benchmarks=self._found, ngram=self.ngram), FindOverlaps(ngram=self.ngram)]

    def reads(self) -> list[str]:
        return [overlaps.SHARED, IN_TRAIN]

    def compute(self, batch: Batch) -> Columns:
        return {VALUE: batch[overlaps.SHARED] * batch[IN_TRAIN]}

    def rules(self) -> list[Rule]:
        return [Rule(max=0)]

    def tally(self, passage: Passage) -> Tally:
        """It has an entry for each item that was found, so that no item counts twice."""
        tally = Tally()
        if not len(dropped := np.setdiff1d(passage.reaching(), passage.kept())):
            return tally
        grams = _shared_grams(passage).take(dropped)
        distinct, places = np.unique(grams.values, return_inverse=True)
        holders = passage.read(overlaps.HOLDERS).take(distinct)
        benchmarks = passage.read(overlaps.ITEM_BENCHMARKS)[holders.values]
        for number in np.unique(benchmarks).tolist():
            is_its = np.logical_or.reduceat(benchmarks == number, holders.offsets[:-1])[places]
            tally[f"records of {number}"] += int(np.logical_or.reduceat(is_its, grams.offsets[:-1]).sum())
            tally.update(f"item of {number}: {item}" for item in np.unique(holders.values[benchmarks == number]))
        return tally

    def _sizes(self, passage: Passage) -> Iterator[tuple[str, int, int]]:
        """Each benchmark's title, its items, and how many of them are too short."""
        titles = (benchmark.title for benchmark in self.against)
        items, short = np.bincount(passage.read(overlaps.ITEM_BENCHMARKS)), passage.read(overlaps.SHORT_ITEMS)
        return zip(titles, items.tolist(), short.tolist(), strict=True)

    def notes(self, evidence: Evidence) -> Iterator[str]:
        for title, items, short in self._sizes(evidence.passages[0]):
            if short > _MOSTLY_SHORT * items:
                yield (
                    f"{evidence.name} cannot keep most of {title} out: {short:,} of its {plural(items, 'item')} have "
                    f"fewer than {min(overlaps.FEWEST_WORDS, self.ngram)} words. Check its `columns`."
                )

    def section(self, evidence: Evidence) -> Section:
        rows, tally = [], evidence.tally
        for number, (title, items, short) in enumerate(self._sizes(evidence.passages[0])):
            found = sum(key.startswith(f"item of {number}:") for key in tally)
            rows.append((Quoted(title), items, short, found, share(found, items), tally[f"records of {number}"]))
        table = Table(["Benchmark", "items", "too short to index", "items found", "share", "records dropped"], rows)
        examples = [_overlap(passage, row) for passage, row in dropped_examples(evidence.passages, evidence.name)]
        samples = [Samples(examples, "The words that some dropped records share:")] if examples else []
        return Section(evidence.section_key, f"Benchmarks: {evidence.name}", [table, *samples])


def _shared_grams(passage: Passage) -> Ragged:
    """For each record, the places in HOLDERS of the n-grams and passages that it has."""
    return Ragged(passage.read(overlaps.PLACES), offsets_of(passage.read(overlaps.SHARED)))


def _overlap(passage: Passage, row: int) -> tuple[str, str]:
    """A heading, and the words that a record shares. Where many items hold those, they are a formula, and no leak."""
    first_gram = _shared_grams(passage)[row][0]
    first, *others = np.unique(passage.read(overlaps.HOLDERS)[first_gram]).tolist()
    item = passage.read(overlaps.ITEM_ORIGINS).string(first)
    text = passage.text(row)
    start, stop = (len(text.encode()[: passage.read(end)[row]].decode()) for end in (overlaps.START, overlaps.STOP))
    start = next(at for at in range(start, stop) if text[at].isalnum() or at == stop - 1)
    heading = f"{passage.origin(row)} and {item}" + (f", and {plural(len(others), 'more item')}" if others else "")
    return heading, excerpt(text, start, min(stop - start, 600))
