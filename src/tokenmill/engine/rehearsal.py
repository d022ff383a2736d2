"""A rehearsal: going through a pipeline without changing anything, to see which of its steps would run.

Cheap steps are really done, into a scratch folder, so the keys of the steps after them are the true ones. A costly step
is not: its old receipt or a guess stands in for it.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from tempfile import TemporaryDirectory
from typing import Any, cast

from tokenmill.core.errors import DamagedError
from tokenmill.core.storage.arrays import Buffer
from tokenmill.core.storage.folder import File, Folder
from tokenmill.core.storage.store import Store, name_in_store
from tokenmill.engine.journal import Journal
from tokenmill.engine.performer import Done, Performer
from tokenmill.engine.runner import LocalRunner, Runner
from tokenmill.engine.stage import Context, Stage
from tokenmill.engine.step import R, Step


@dataclass(frozen=True)
class ScratchStore(Store):
    """A store whose writes go only to a scratch folder. Reads see that folder over the real ones.

    A damaged file is not removed, but noted in `found_damaged`.
    """

    scratch: Folder = field(kw_only=True)
    promised: set[str] = field(default_factory=set)
    found_damaged: set[str] = field(default_factory=set)

    def _home(self, file: File) -> Folder:
        return self.scratch if self.scratch.size(file.path) is not None else super()._home(file)

    def _write(self, folder: Folder, path: str, buffers: Iterable[Buffer]) -> None:
        self.scratch.write(path, buffers)

    def keep_bulk(self, buffers: Sequence[Buffer]) -> File:
        """Only costly steps read it, so its name is enough."""
        file = name_in_store(buffers)
        self.promised.add(file.path)
        return file

    def has(self, file: File) -> bool:
        return file.path in self.promised or super().has(file)

    def _discard(self, file: File) -> None:
        if super().has(file):
            self.found_damaged.add(file.path)

    def _mark_used(self, key: str) -> None:
        pass

    def _forget(self, key: str) -> None:
        pass


class Rehearser(Performer):
    """A performer that does only cheap steps, and remembers none."""

    is_rehearsal = True
    store: ScratchStore

    def attempt(self, step: Step[R]) -> Done[R]:
        result = step.recall(self.store)
        return Done(self._foresee(step) if result is None else result, result is not None, step.after)

    def _foresee(self, step: Step[R]) -> R:
        if step.cheap:
            try:
                return step.run_by(self)
            except DamagedError:
                if self.store.found_damaged:
                    raise
                # Otherwise it needs the output of a step that was only guessed.
        # The same key gives the same bytes, so an old receipt tells what the step would make.
        if receipt := self.store.receipt(step.key()):
            return cast(R, step.result.model_validate(receipt.result))
        return step.guess(self.store)


class _RehearsingRunner(LocalRunner):
    def here(self, stage: Stage[Any], build: Context, *arguments: Any) -> Any:
        """Such a stage changes the output, so it is left out."""


def rehearse(build: Context, workers: int, pipeline: Callable[[Any, Runner], object]) -> Journal:
    """Like a run, it starts again when it meets a damaged file, which from then on counts as missing."""
    real = build.performer.store
    damaged = real.damaged
    while True:
        with TemporaryDirectory(prefix="tokenmill-plan-") as scratch:
            rehearser = Rehearser(
                ScratchStore(real.folder, real.output, damaged, real.doubts, scratch=Folder.at(scratch))
            )
            try:
                with _RehearsingRunner.open(rehearser, workers) as run:
                    pipeline(build.using(rehearser), run)
                return run.journal
            except DamagedError:
                if not rehearser.store.found_damaged:
                    raise
                damaged |= rehearser.store.found_damaged
