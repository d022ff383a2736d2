"""`plan`: a rehearsal of the very pipeline that a run goes through, which changes nothing.

Cheap steps are really done, into a scratch folder, so the keys of the steps after them are the true ones. A costly step
is not: its old receipt or a guess stands in for it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from tempfile import TemporaryDirectory
from typing import Any, cast

from tokenmill.display import aligned, literal, plural, some
from tokenmill.engine.runner import STAGES, Pending, Runner, StepCounts
from tokenmill.engine.step import R, Step
from tokenmill.errors import DamagedError
from tokenmill.frozen import Frozen
from tokenmill.recipe.changes import stages_of
from tokenmill.steps.job import Job
from tokenmill.storage.arrays import Buffer
from tokenmill.storage.folder import File, Folder, digest_of
from tokenmill.storage.store import Store, name_in_store

_MOST_REASONS = 12


@dataclass(frozen=True)
class ScratchStore(Store):
    """Reads see the scratch folder over the real ones. Writes go only to the scratch folder.

    A damaged file is not removed, but noted in `spoilt`.
    """

    scratch: Folder = field(kw_only=True)
    promised: set[str] = field(default_factory=set)
    spoilt: set[str] = field(default_factory=set)

    def _home(self, file: File) -> Folder:
        return self.scratch if self.scratch.size(file.path) is not None else super()._home(file)

    def _write(self, folder: Folder, path: str, pieces: Sequence[Buffer]) -> None:
        self.scratch.write(path, pieces)

    def keep_bulk(self, pieces: Sequence[Buffer]) -> File:
        """Only costly steps read it, so its name is enough."""
        file = name_in_store(pieces)
        self.promised.add(file.path)
        return file

    def has(self, file: File) -> bool:
        return file.path in self.promised or super().has(file)

    def _discard(self, file: File) -> None:
        if super().has(file):
            self.spoilt.add(file.path)

    def _mark_used(self, key: str) -> None:
        pass


class Rehearsal(Runner):
    def __init__(self, pool: Executor, workers: int, store: ScratchStore) -> None:
        super().__init__(workers)
        self._pool, self._store = pool, store
        self.redone: list[Step[Any]] = []

    def submit(self, steps: Sequence[Step[R]]) -> list[Pending[tuple[R, bool]]]:
        return [self._pool.submit(self._rehearse, step).result for step in steps]

    def finished(self, step: Step[Any], cached: bool) -> None:
        super().finished(step, cached)
        if not cached:
            self.redone.append(step)

    def _rehearse(self, step: Step[R]) -> tuple[R, bool]:
        if (result := step.recall(self._store)) is not None:
            return result, True
        if step.cheap:
            try:
                return step.run(self._store), False
            except DamagedError:
                if self._store.spoilt:
                    raise
                # Otherwise it needs the output of a step that was only guessed.
        # The same key gives the same bytes, so an old receipt tells what the step would make.
        if receipt := self._store.receipt(step.key()):
            return cast(R, step.result.model_validate(receipt.result)), False
        return step.guess(self._store), False


class Redo(Frozen):
    stage: str
    why: str
    steps: tuple[str, ...]


class Forecast(Frozen):
    steps: dict[str, StepCounts]
    redo: tuple[Redo, ...]
    files: dict[str, str]
    keys: tuple[str, ...]

    def lines(self) -> list[str]:
        lines = aligned([("stage", "to run", "cached"), *((stage, n.ran, n.cached) for stage, n in self.steps.items())])
        by_reason: dict[str, list[str]] = defaultdict(list)
        for redo in self.redo:
            by_reason[redo.why].append(f"{redo.stage} {len(redo.steps):,}")
        reasons = [f"{why}: {', '.join(stages)}" for why, stages in by_reason.items()]
        said = " ".join(by_reason)
        reasons += [f"{name} was {change}: no step" for name, change in self.files.items() if name not in said]
        reasons += [f"{key} changed: no step" for key in self.keys if key not in said]
        if len(reasons) > _MOST_REASONS:
            reasons[_MOST_REASONS:] = [f"and {plural(len(reasons) - _MOST_REASONS, 'more reason')}; --json has all"]
        return [*lines, "", *map(literal, reasons or ["Nothing has changed, so a run would redo nothing."])]


def rehearse(job: Job, pipeline: Callable[[Job, Runner], object]) -> Forecast:
    """Like a run, it starts again when it meets a damaged file, which from then on counts as missing."""
    damaged = job.store.damaged
    while True:
        with TemporaryDirectory(prefix="tokenmill-plan-") as scratch, ThreadPoolExecutor(job.runtime.workers) as pool:
            store = ScratchStore(job.store.folder, job.store.output, damaged, scratch=Folder.at(scratch))
            run = Rehearsal(pool, job.runtime.workers, store)
            try:
                pipeline(replace(job, store=store), run)
            except DamagedError:
                if not store.spoilt:
                    raise
                damaged |= store.spoilt.copy()
                continue
        redo = tuple(_explain(job, run.redone))
        return Forecast(steps=run.counts(), redo=redo, files=job.changed_files, keys=tuple(job.changed_keys))


def _explain(job: Job, steps: Sequence[Step[Any]]) -> Iterator[Redo]:
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    refitted = any(step.stage == "tokenizer" and not step.cheap for step in steps)
    given = [f"the file of the {name} has changed" for name in job.given if _given_changed(job, name)]
    for step in sorted(steps, key=lambda step: STAGES.index(step.stage)):
        groups[step.stage, _why(job, step, refitted, given)].append(step.label)
    return (Redo(stage=stage, why=why, steps=tuple(labels)) for (stage, why), labels in groups.items())


def _given_changed(job: Job, name: str) -> bool:
    before = job.previous.tokenizers.get(name) if job.previous else None
    now = {file: digest_of(data) for file, data in job.given[name].items()}
    return before is not None and now != {file: saved.digest for file, saved in before.files.items()}


def _why(job: Job, step: Step[Any], refitted: bool, given: Sequence[str]) -> str:
    if job.previous is None:
        return "there is no release yet"
    changes = job.changed_files
    own = [f"{name} was {changes[name]}" for name in step.files if name in changes]
    keys = [f"{key} changed" for key in job.changed_keys if step.stage in stages_of(key)]
    if own or keys:
        return some(own + keys)
    if step.stage in stages_of("tokenizer"):
        if given or job.refit:
            return some(given) or "--refit"
        if refitted and changes:
            return "the tokenizer is fitted anew, since " + some([f"{name} was {how}" for name, how in changes.items()])
    if job.store.receipt(step.key()):
        return "its output is missing or damaged"
    if changes:  # through a group that it shared, duplicates or labels
        return some([f"{name} was {how}" for name, how in changes.items()])
    return "it is not in the store, or a library or a file that the recipe names has changed"
