"""`decontaminate`: drops the train records that share a run of words with an item of a benchmark."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from tokenmill.core.blocks import Quoted, Samples, Section, Table
from tokenmill.core.display import excerpt, plural, share
from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Array, Ragged
from tokenmill.core.settings import SourceColumns, as_list, path_alone
from tokenmill.core.storage.columns import ArrayColumn, TextColumn
from tokenmill.core.storage.urls import redact
from tokenmill.engine.part import HASH, Part
from tokenmill.engine.performer import Performer
from tokenmill.engine.selection import Threshold
from tokenmill.operators.base import Operation, Operator
from tokenmill.operators.examples import dropped_examples
from tokenmill.operators.funnel import Passage
from tokenmill.operators.overlaps import CountInTrain, FindOverlaps, FoundBenchmark, IndexBenchmarks, grams_in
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
        try:
            is_empty = not any(places for places, _ in found.items())
        except InputError as error:
            raise InputError(str(error).replace("the field's column:", "its columns:")) from None
        if is_empty:
            raise InputError(f"{self.title} has no items. Check its path")
        return found


class Decontaminate(Operator):
    version = 1

    kind: Literal["decontaminate"] = "decontaminate"
    against: Annotated[
        tuple[Annotated[Benchmark, BeforeValidator(path_alone)], ...], BeforeValidator(as_list), Field(min_length=1)
    ]
    ngram: int = Field(13, ge=1, le=1000)
    _found: tuple[FoundBenchmark, ...] = ()

    def resolve(self, base: str, seed: int) -> Self:
        resolved = self.model_copy()
        resolved._found = tuple(benchmark.find(base) for benchmark in self.against)
        return resolved

    def apply(self, use: Operation, parts: Iterable[Part], steps: Performer) -> Iterator[Part]:
        indexing = IndexBenchmarks(
            label=f"the benchmarks of {use.name}",
            files=tuple(file.name for benchmark in self._found for file in benchmark.files),
            benchmarks=self._found,
            ngram=self.ngram,
            unicode_version=unicodedata.unidata_version,
        )
        for part in parts:
            about, index = part.about(use.name), steps.perform(indexing)
            found = steps.perform(FindOverlaps(**about, texts=use.texts(part), index=index.hashes, ngram=self.ngram))
            hashes = part.column(HASH, ArrayColumn)
            column = steps.perform(CountInTrain(**about, counts=found, hashes=hashes, splitting=part.splitting))
            part = part.with_columns({use.key: column, f"{use.key}/found": found, f"{use.key}/index": index.hashes})
            part = part.with_columns({f"{use.key}/origins": index.origins})
            yield part.with_mask(Threshold(reason=use.name, phase=use.phase, column=column, max=0))

    def tally(self, use: Operation, parts: Iterable[Part]) -> Counter[str]:
        """It has a key for each item that was found, so that no item counts twice."""
        tally = Counter[str]()
        for part in parts:
            if not len(dropped := Passage(use, part).dropped(use.name)):
                continue
            index, grams = _arrays(use, part, "index"), grams_in(_arrays(use, part, "found")).take(dropped)
            distinct, places = np.unique(grams.values, return_inverse=True)
            holders = _holders(index).take(distinct)
            benchmarks = index["benchmark"][holders.values]
            for number in np.unique(benchmarks).tolist():
                is_its = np.logical_or.reduceat(benchmarks == number, holders.offsets[:-1])[places]
                tally[f"records of {number}"] += int(np.logical_or.reduceat(is_its, grams.offsets[:-1]).sum())
                tally.update(f"item of {number}: {item}" for item in np.unique(holders.values[benchmarks == number]))
        return tally

    def _sizes(self, use: Operation, part: Part) -> Iterator[tuple[str, int, int]]:
        """Each benchmark's title, its items, and how many of them are too short."""
        index = _arrays(use, part, "index")
        titles = (benchmark.title for benchmark in self.against)
        return zip(titles, np.bincount(index["benchmark"]).tolist(), index["short"].tolist(), strict=True)

    def notes(self, use: Operation, parts: Sequence[Part], tally: Counter[str]) -> Iterator[str]:
        for title, items, short in self._sizes(use, parts[0]) if parts else ():
            if short > _MOSTLY_SHORT * items:
                yield (
                    f"{use.name} cannot keep most of {title} out: {short:,} of its {plural(items, 'item')} have fewer "
                    f"than {self.ngram} words in each column. Lower {use.key}.ngram, or check its `columns`."
                )

    def section(self, use: Operation, parts: Sequence[Part], tally: Counter[str]) -> Section:
        rows = []
        for number, (title, items, short) in enumerate(self._sizes(use, parts[0])):
            found = sum(key.startswith(f"item of {number}:") for key in tally)
            rows.append((Quoted(title), items, short, found, share(found, items), tally[f"records of {number}"]))
        table = Table(["Benchmark", "items", "too short to index", "items found", "share", "records dropped"], rows)
        examples = dropped_examples((Passage(use, part) for part in parts), use.name)
        samples = Samples([_overlap(*example) for example in examples], "The words that some dropped records share:")
        return Section(use.section_key, f"Benchmarks: {use.name}", [table, samples] if samples.texts else [table])


def _arrays(use: Operation, part: Part, name: str) -> dict[str, Array]:
    return part.store.read_arrays(part.column(f"{use.key}/{name}", ArrayColumn).file)


def _holders(index: dict[str, Array]) -> Ragged:
    return Ragged(index["holders"], index["offsets"])


def _overlap(passage: Passage, record: int) -> tuple[str, str]:
    """It says how many items hold the words. Where many do, they are a formula or a template, and no leak."""
    use, part = passage.use, passage.part
    found = _arrays(use, part, "found")
    first, *others = np.unique(_holders(_arrays(use, part, "index"))[grams_in(found)[record][0]]).tolist()
    item = part.column(f"{use.key}/origins", TextColumn).read(part.store).string(first)
    text, encoded = passage.text(record), passage.text(record).encode()
    start, stop = (len(encoded[: found[end][record]].decode()) for end in ("start", "stop"))
    start = next(at for at in range(start, stop) if text[at].isalnum() or at == stop - 1)
    heading = f"{passage.origin(record)} and {item}" + (f", and {plural(len(others), 'more item')}" if others else "")
    return heading, excerpt(text, start, min(stop - start, 600))
