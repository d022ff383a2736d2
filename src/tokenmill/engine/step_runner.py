"""Running steps through the store's cache. This is the one place where a step is looked up, run and recorded."""

from uuid import uuid4

from tokenmill.core.processes import allowing
from tokenmill.core.runtime import Device
from tokenmill.core.storage.memory import Streams
from tokenmill.core.storage.store import Store, found_in
from tokenmill.core.storage.texts import TextColumn
from tokenmill.engine.dry_run import ScratchStore, foresee
from tokenmill.engine.group import source_of
from tokenmill.engine.journal import Journal, Outcome
from tokenmill.engine.step import R, Step


class StepRunner:
    """What a function that works on one part is given. It runs steps in the calling thread, and keeps their journal.

    Work that holds the GIL may use so many `processes`, and a model computes on the `device`.

    Receipts carry the `run_id`, and a step counts as run if this run wrote its receipt. So the counts do not depend on
    timing: equal records have steps with equal keys, and which of them finds the other's result is a race.
    """

    def __init__(self, store: Store, processes: int = 1, device: Device = "cpu", run_id: str = "") -> None:
        self.store, self.processes, self.device = store.with_memory(), processes, device
        self.run_id = run_id or uuid4().hex
        self.journal = Journal()
        self._has_run_a_step = False

    @property
    def found_all_cached(self) -> bool:
        return bool(self.journal.outcomes) and not self._has_run_a_step

    def cached(self, step: Step[R]) -> R:
        """A step's result: from the store if it is there, and otherwise by running the step."""
        if not step.reusable:
            return self._run(step)
        key = step.key()
        receipt = None if step.force else self.store.get(key)
        result = step.cached_result(self.store, receipt)
        has_run = result is None or (receipt is not None and receipt.run_id == self.run_id)
        if result is None:
            result = self._run(step)
            self.store.set(key, result, run_id=self.run_id, stage=step.stage)
        steps = int(step.counted)
        ran = steps if has_run else 0
        self._has_run_a_step |= bool(ran)
        rereads = self._count_rereads(step) if ran and step.reads_text else 0
        self.journal.add([Outcome(step.stage, key, step.label, step.files, step.cheap, steps, ran, rereads)])
        return result

    def release(self, item: object) -> None:
        """Let go of all the text that was held for an item, now that the work on it is done."""
        if source := source_of(item):
            source.release(self.store)
        self.store = self.store.with_memory()

    def _count_rereads(self, step: Step[R]) -> int:
        """The inputs that a step reads again for its text, but for those that this task has counted in its stage."""
        inputs = {column.source.input for column in found_in(step, TextColumn) if column.source}
        counted, mark = (self.store.memory.streams or Streams()).counted, object()
        return sum(counted.setdefault((step.stage, input), mark) is mark for input in inputs)

    def _run(self, step: Step[R]) -> R:
        self._has_run_a_step = True
        with allowing(self.processes):
            return foresee(step, self.store) if isinstance(self.store, ScratchStore) else step.run(self.store)
