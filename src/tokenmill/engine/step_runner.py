"""Running steps through the store's cache. This is the one place where a step is looked up, run and recorded."""

from tokenmill.core.processes import allowing
from tokenmill.core.runtime import Device
from tokenmill.core.storage.store import Store
from tokenmill.engine.dry_run import ScratchStore, foresee
from tokenmill.engine.journal import Journal, Outcome
from tokenmill.engine.step import R, Step


class StepRunner:
    """What a function that works on one part is given. It runs steps in the calling thread, and keeps their journal.

    Work that holds the GIL may use so many `processes`, and a model computes on the `device`.
    """

    def __init__(self, store: Store, processes: int = 1, device: Device = "cpu") -> None:
        self.store, self.processes, self.device = store, processes, device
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
        result = step.cached_result(self.store, key)
        was_cached = result is not None
        if result is None:
            result = self._run(step)
            self.store.set(key, result)
        steps = int(step.counted)
        self.journal.add(
            [Outcome(step.stage, key, step.label, step.files, step.cheap, steps, 0 if was_cached else steps)]
        )
        return result

    def _run(self, step: Step[R]) -> R:
        self._has_run_a_step = True
        with allowing(self.processes):
            return foresee(step, self.store) if isinstance(self.store, ScratchStore) else step.run(self.store)
