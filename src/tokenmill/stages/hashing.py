"""Hash: where the workers are other machines, they read the files whose digests are not remembered."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tokenmill.core.frozen import Frozen
from tokenmill.core.storage.store import Store
from tokenmill.engine.runner import Runner
from tokenmill.engine.step import Step
from tokenmill.sources import InputFile
from tokenmill.sources.digests import UNHASHED, Hashed
from tokenmill.sources.finding import hash_named
from tokenmill.stages.build import Build
from tokenmill.stages.corpus import summarize_files

_COST_OF_OPENING = 1 << 20
"""As so many bytes read."""
_LEAST_IN_TASK = 16 << 20
_MOST_TASKS = 128


class AllHashed(Frozen):
    files: tuple[Hashed, ...]


class HashFiles(Step[AllHashed]):
    """The step that reads some files. Its fields do not decide its result, so it is never cached."""

    stage = "hash"
    version = 1
    result = AllHashed
    counted = False
    reusable = False

    inputs: tuple[InputFile, ...]

    def run(self, store: Store) -> AllHashed:
        return AllHashed(files=tuple(hash_named(file.name, file.path) for file in self.inputs))


def hash_files(run: Runner, build: Build) -> Build:
    """The build, with a fingerprint for every file."""
    corpus = build.corpus
    unhashed = {file.path: file for files in corpus.files for file in files if file.fingerprint == UNHASHED}
    if not unhashed:
        return build
    # An earlier attempt at this build may have got further.
    found = {path: hashed for path in unhashed if (hashed := corpus.digests.recall(path))}
    left = [file for file in unhashed.values() if file.path not in found]
    steps = [
        HashFiles(label=summarize_files(some), files=tuple(file.name for file in some), inputs=some)
        for some in _evenly(left)
    ]
    for step, result in zip(steps, run.parallel(steps), strict=True):
        for file, hashed in zip(step.inputs, result.files, strict=True):
            found[file.path] = corpus.digests.add(hashed)
    files = [[_with(file, found.get(file.path)) for file in some] for some in corpus.files]
    corpus = replace(corpus, files=files)
    return replace(build, corpus=corpus, history=replace(build.history, listing=corpus.listing))


def _with(file: InputFile, hashed: Hashed | None) -> InputFile:
    if hashed is None or file.fingerprint != UNHASHED:
        return file
    return file.model_copy(update={"size": hashed.size, "fingerprint": hashed.digest})


def _evenly(files: Sequence[InputFile]) -> Iterator[tuple[InputFile, ...]]:
    enough = max(sum(file.size + _COST_OF_OPENING for file in files) // _MOST_TASKS, _LEAST_IN_TASK)
    start, cost = 0, 0
    for stop, file in enumerate(files, 1):
        cost += file.size + _COST_OF_OPENING
        if cost >= enough or stop == len(files):
            yield tuple(files[start:stop])
            start, cost = stop, 0
