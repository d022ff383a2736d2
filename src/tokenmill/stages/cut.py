"""Cut: divide the corpus into inputs, which are what one task loads. Large files are cut, and small ones grouped."""

from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from tokenmill import sources
from tokenmill.core.boundaries import Cutter
from tokenmill.core.frozen import Frozen
from tokenmill.core.storage.store import Store
from tokenmill.engine.bundles import MOST_APART, perform_many
from tokenmill.engine.fingerprint import code_fingerprint
from tokenmill.engine.group import Group, groups_from
from tokenmill.engine.performer import made_by
from tokenmill.engine.stage import Bundle, Context, Product
from tokenmill.engine.step import Step
from tokenmill.sources import Cut, InputFile, Piece, Reading
from tokenmill.stages.build import Build
from tokenmill.stages.corpus import summarize_files


@dataclass(frozen=True, eq=False)
class Input(Product):
    """What one task loads: some pieces of one source's files, and how to read them. It is `number` of `count`."""

    source: int
    pieces: tuple[Piece, ...]
    reading: Reading
    number: int
    count: int

    @property
    def label(self) -> str:
        first = self.pieces[0]
        return summarize_files([piece.file for piece in self.pieces]) + (f":{first.first_line}" if first.cut else "")


_CUT = np.dtype([("start", "<i8"), ("stop", "<i8"), ("first_line", "<i8"), ("digest", "S32")])
_LARGEST_GROUP = 16_000_000_000
"""Bytes of input: about ten minutes' work for one task."""
_MOST_TASKS = 2000
"""The aim for a build's task runs. It leaves room for chance, which makes some groups small."""
_TASKS_OF_A_GROUP = 13
"""At most, from hashing to publishing, without those of the operators."""


class Cuts(Frozen):
    """The byte ranges that cover a large file. They are an array, in base 64, since a flow holds those of all files."""

    packed: str


class CutFile(Step[Cuts]):
    """The step that finds where the parts of a large file start."""

    stage = "cut"
    version = 2
    result = Cuts
    cheap = True

    file: InputFile
    reading: Reading

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"file": Piece(file=self.file, cut=None).identity}

    def run(self, store: Store) -> Cuts:
        cuts = [(cut.start, cut.stop, cut.first_line, cut.digest) for cut in sources.cut_file(self.file, self.reading)]
        return Cuts(packed=b64encode(np.array(cuts, _CUT).tobytes()).decode())


@dataclass(frozen=True, eq=False)
class _Run(Product):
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
        for start, stop, line, digest in np.frombuffer(self.cuts, _CUT).tolist():
            yield (Piece(file=self.files[0], cut=Cut(start=start, stop=stop, first_line=line, digest=digest.decode())),)

    def hashes(self) -> list[int]:
        digests = np.frombuffer(self.cuts, _CUT)["digest"].tolist() or [self.files[0].fingerprint.encode()]
        return list(map(xxh3_64_intdigest, digests))

    def expected_parts(self) -> int:
        """Of each input. Parts average half of `part_size`."""
        if self.cuts or len(self.files) > 1:
            return 1
        size = sources.expected_size(self.files[0])
        return 1 if size <= self.reading.part_size else 2 * size // self.reading.part_size


@dataclass(frozen=True, eq=False, kw_only=True)
class InputBundle(Bundle):
    """The inputs that one task loads, from number `first` of `count` on. Their parts make at `most` so many groups."""

    runs: tuple[_Run, ...]
    first: int
    count: int
    most: int

    def items(self, store: Store) -> Iterator[Input]:
        found = ((run, pieces) for run in self.runs for pieces in run.pieces())
        for number, (run, pieces) in enumerate(found, self.first):
            yield Input(run.source, pieces, run.reading, number, self.count, made_by=run.made_by)

    def through(self, work: Callable[..., Any], build: Context, shared: Sequence[Any]) -> list[Group]:
        return groups_from(self, self.most, work, build, shared)


def cut_corpus(build: Build) -> list[Input]:
    """The inputs, in the order of sources, paths and lines."""
    runs = _runs(build)
    return list(InputBundle(label="", runs=tuple(runs), first=0, count=sum(map(len, runs)), most=1).items(build.store))


def cut_into_groups(build: Build) -> list[InputBundle]:
    """The same, each by itself in a small build. In a large one their content decides which go together."""
    runs = _runs(build)
    weights = np.repeat([run.expected_parts() for run in runs], list(map(len, runs)))
    if len(weights) <= MOST_APART and weights.sum() <= 2 * MOST_APART:  # what is compressed may well give fewer
        apart = (run.slice(at, at + 1) for run in runs for at in range(len(run)))
        most = np.ceil(weights * max(MOST_APART / weights.sum(), 1)).astype(np.int64).tolist()
        return [_bundle([run], number, len(weights), most[number], None) for number, run in enumerate(apart)]
    # Groups average half of the limit. A power of two seldom changes as a corpus grows.
    tasks_of_a_group = _TASKS_OF_A_GROUP + sum(use.operator.tasks_of_a_group for use in build.operations)
    most_groups = min(build.performer.most_groups, _MOST_TASKS // tasks_of_a_group)
    limit = 2 << int(weights.sum() // most_groups).bit_length()
    limit = min(limit, max(2 * _LARGEST_GROUP // build.recipe.part_size, 2))
    counts = Cutter(limit).add(np.array([one for run in runs for one in run.hashes()], np.uint64), weights)
    left, bundles = deque(runs), []
    for start, stop in pairwise([0, *accumulate(counts), len(weights)]):
        most = max(2 * int(weights[start:stop].sum()) // limit, 1) if stop - start == 1 else 1
        bundles.append(_bundle(_take(left, stop - start), 0, 0, most, code_fingerprint()))
    return bundles


def _take(runs: deque[_Run], count: int) -> list[_Run]:
    taken = []
    while count:
        if len(run := runs.popleft()) > count:
            runs.appendleft(run.slice(count, len(run)))
            run = run.slice(0, count)
        taken.append(run)
        count -= len(run)
    return taken


def _bundle(runs: Sequence[_Run], first: int, count: int, most: int, code: str | None) -> InputBundle:
    """A large build's inputs are numbered within their group, so that one more changes no other group."""
    label, inputs = Input(0, next(runs[0].pieces()), runs[0].reading, 0, 0).label, sum(map(len, runs))
    label += f" and {inputs - 1:,} more inputs" if inputs > 1 else ""
    return InputBundle(
        label=label, code=code, runs=tuple(runs), first=first, count=count, most=most, made_by=made_by(runs)
    )


def _runs(build: Build) -> list[_Run]:
    build.corpus.digests.save(build.store)
    recipe, corpus, wanted = build.recipe, build.corpus, tuple(build.schema.wanted.values())
    readings = [Reading.of(source, recipe.clean, wanted, recipe.part_size) for source in recipe.sources]
    large = {
        (source, file.path): CutFile(
            label=file.name, files=(file.name,), file=file, reading=readings[source], after=corpus.hashed_by(file)
        )
        for source, files in enumerate(corpus.files)
        for file in files
        if sources.needs_cutting(file, readings[source])
    }
    finished = dict(zip(large, perform_many(build.performer, large.values(), len(large)), strict=True))
    runs = []
    for source, files in enumerate(corpus.files):
        for pieces in sources.group_pieces(files, {path: () for of, path in large if of == source}, recipe.part_size):
            run = _Run(source, readings[source], tuple(piece.file for piece in pieces))
            run = replace(run, made_by=corpus.hashed_by(*run.files))
            done = finished.pop((source, pieces[0].file.path), None)
            runs.append(replace(run, cuts=b64decode(done.result.packed), made_by=done.made_by) if done else run)
    return runs
