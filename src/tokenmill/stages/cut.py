"""Cut: divide the corpus into inputs, which are what one step loads. Large files are cut, and small ones grouped."""

from base64 import b64decode, b64encode
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from tokenmill import sources
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array
from tokenmill.core.storage.folder import digest_of
from tokenmill.core.storage.store import Store
from tokenmill.engine.group import Collection
from tokenmill.engine.keys import key_of
from tokenmill.engine.runner import Runner
from tokenmill.engine.step import Step
from tokenmill.operators.comparison import Comparison
from tokenmill.operators.operation import Operation
from tokenmill.recipe.model import Recipe
from tokenmill.recipe.schema import Schema
from tokenmill.sources import Cut, InputFile, Piece, Reading
from tokenmill.stages.build import Build
from tokenmill.stages.corpus import summarize_files


@dataclass(frozen=True, eq=False)
class Input:
    """What one step loads: some pieces of one source's files, and how to read them."""

    source: int
    pieces: tuple[Piece, ...]
    reading: Reading

    @property
    def label(self) -> str:
        first = self.pieces[0]
        return summarize_files([piece.file for piece in self.pieces]) + (f":{first.first_line}" if first.cut else "")


_CUT = np.dtype([("start", "<i8"), ("stop", "<i8"), ("first_line", "<i8"), ("digest", "S32"), ("as_paragraphs", "?")])
_MOST_BYTES_IN_TASK = 32_000_000_000
"""Tasks average half of this, which is about ten minutes' work."""
_PASSES = 13
"""How often a build goes over its parts at most, from hashing to publishing, without its operators."""
_PASSES_OF_A_MODEL = 3
_PASSES_OF_A_RANKING = 5


class Cuts(Frozen):
    """The byte ranges that cover a large file. They are an array, in base 64, since a flow holds those of all files."""

    packed: str


class CutFile(Step[Cuts]):
    """The step that finds where the parts of a large file start."""

    stage = "cut"
    version = 3
    result = Cuts
    cheap = True

    file: InputFile
    reading: Reading

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"file": Piece(file=self.file, cut=None).identity}

    def run(self, store: Store) -> Cuts:
        cuts = [tuple(dict(cut).values()) for cut in sources.cut_file(self.file, self.reading)]
        return Cuts(packed=b64encode(np.array(cuts, _CUT).tobytes()).decode())


@dataclass(frozen=True, eq=False)
class _Run:
    """Consecutive inputs: one for each of some `cuts` of a file, or else one for all the `files`."""

    source: int
    reading: Reading
    files: tuple[InputFile, ...]
    cuts: bytes = b""

    def __len__(self) -> int:
        return len(self.cuts) // _CUT.itemsize or 1

    def slice(self, start: int, stop: int) -> "_Run":
        return replace(self, cuts=self.cuts[start * _CUT.itemsize : stop * _CUT.itemsize])

    def pieces(self) -> Iterator[tuple[Piece, ...]]:
        if not self.cuts:
            yield tuple(Piece(file=file) for file in self.files)
        for start, stop, line, digest, as_paragraphs in np.frombuffer(self.cuts, _CUT).tolist():
            cut = Cut(start=start, stop=stop, first_line=line, digest=digest.decode(), as_paragraphs=as_paragraphs)
            yield (Piece(file=self.files[0], cut=cut),)

    def hashes(self) -> list[int]:
        digests = np.frombuffer(self.cuts, _CUT)["digest"].tolist() or [self.files[0].fingerprint.encode()]
        return list(map(xxh3_64_intdigest, digests))

    def expected_parts(self) -> int:
        """Of each input. Parts average half of `part_size`."""
        if self.cuts or len(self.files) > 1:
            return 1
        size = sources.expected_size(self.files[0])
        return 1 if size <= self.reading.part_size else 2 * size // self.reading.part_size


@dataclass(frozen=True, eq=False)
class Inputs:
    """Some inputs, in the order of sources, paths and lines. A million of them take little room, held as runs."""

    runs: tuple[_Run, ...]

    def __iter__(self) -> Iterator[Input]:
        return (Input(run.source, pieces, run.reading) for run in self.runs for pieces in run.pieces())

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(map(len, self.runs))]

    def slice(self, start: int, stop: int) -> "Inputs":
        starts = self._starts
        numbers = range(bisect_right(starts, start) - 1, bisect_left(starts, stop))
        return Inputs(tuple(self.runs[n].slice(max(start - starts[n], 0), stop - starts[n]) for n in numbers))

    def weights(self) -> Array:
        return np.repeat([run.expected_parts() for run in self.runs], list(map(len, self.runs)))

    def hashes(self) -> Array:
        return np.array([one for run in self.runs for one in run.hashes()], np.uint64)

    def file_names(self) -> list[str]:
        return [file.name for run in self.runs for file in run.files]

    def key(self) -> str:
        return key_of([[run.source, run.reading, run.files, digest_of(run.cuts)] for run in self.runs])


def cut(run: Runner, build: Build) -> Collection[Input]:
    """The inputs of a build."""
    passes = _PASSES + sum(map(_passes_of, build.schema.operations)) + _passes_of_sizes(build.recipe)
    max_parts = _MOST_BYTES_IN_TASK // build.recipe.part_size
    return run.distribute(find_inputs(run, build), passes=passes, max_parts=max_parts)


def _passes_of(operation: Operation) -> int:
    if isinstance(operation.operator, Comparison):
        return operation.operator.passes
    if operation.operator.ranking():
        return _PASSES_OF_A_RANKING
    return _PASSES_OF_A_MODEL if operation.operator.wants_gpu else 0


def _passes_of_sizes(recipe: Recipe) -> int:
    """A build that chooses a sized split has more, but the groups must be those of the builds after it."""
    takes = any(source.take for source in recipe.sources)
    return _PASSES_OF_A_RANKING * takes + 2 * len(recipe.sized_splits) + (recipe.split_by is not None)


def reading_of(schema: Schema, source: int) -> Reading:
    recipe, wanted = schema.recipe, tuple(schema.of_source(source).wanted.values())
    return Reading.of(recipe.sources[source], recipe.clean, wanted, recipe.part_size)


def find_inputs(run: Runner, build: Build) -> Inputs:
    build.corpus.digests.save(build.store)
    recipe = build.recipe
    readings = [reading_of(build.schema, source) for source in range(len(recipe.sources))]
    steps = {
        (source, file.path): CutFile(label=file.name, files=(file.name,), file=file, reading=readings[source])
        for source, files in enumerate(build.corpus.files)
        for file in files
        if sources.needs_cutting(file, readings[source])
    }
    cuts = dict(zip(steps, run.parallel(steps.values(), count=len(steps)), strict=True))
    runs = []
    for source, files in enumerate(build.corpus.files):
        large = {file.path: () for file in files if (source, file.path) in cuts}
        for pieces in sources.group_pieces(files, large, recipe.part_size):
            found = cuts.pop((source, pieces[0].file.path), None)
            packed = b64decode(found.packed) if found else b""
            reading = readings[source]
            if recipe.sources[source].split is None and any(piece.file.is_archive for piece in pieces):
                reading = reading.model_copy(update={"refuses_splits": True})
            runs.append(_Run(source, reading, tuple(piece.file for piece in pieces), packed))
    return Inputs(tuple(runs))
