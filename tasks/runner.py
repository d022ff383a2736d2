"""Running steps as Prefect tasks: on threads here, or on a Dask cluster."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from prefect.futures import PrefectWrappedFuture
from prefect.task_runners import ThreadPoolTaskRunner

from tokenmill.folder import Folder
from tokenmill.runtime import Runtime
from tokenmill.steps.base import R, Step
from tokenmill.steps.runner import Pending, Runner
from tokenmill.store import Store
from tokenmill.tasks.progress import Progress
from tokenmill.tasks.stages import CACHED, TASKS, Call


def dataset_key(output: Folder) -> str:
    """What a dataset's artifacts and events are filed under: its folder's name, and a hash of where that is."""
    words = re.findall("[a-z0-9]+", str(output).rpartition("/")[2].lower())
    return "-".join([*words[:6], hashlib.sha256(str(output).encode(errors="replace")).hexdigest()[:6]])


class TaskRunner(Runner):
    """`notes` are for the run's summary."""

    def __init__(self, tasks: Any, workers: int, store: Store, progress: Progress) -> None:
        super().__init__(workers)
        self.tasks, self.store, self.progress = tasks, store, progress
        self.notes: list[str] = []
        self._unfinished: set[PrefectWrappedFuture[Any, Any]] = set()

    def submit(self, steps: Sequence[Step[R]]) -> list[Pending[tuple[R, bool]]]:
        return [self.submit_here(step) for step in steps]

    def submit_here(self, step: Step[R]) -> Pending[tuple[R, bool]]:
        future = self.tasks.submit(TASKS[step.stage], {"call": Call(step, self.store)})
        self._unfinished.add(future)
        return partial(self._wait, future)

    def _wait(self, future: PrefectWrappedFuture[R, Any]) -> tuple[R, bool]:
        result = future.result()
        self._unfinished.discard(future)
        return result, future.state.name == CACHED

    def started(self, step: Step[Any]) -> None:
        self.progress.started(step.stage, self.parts)

    def finished(self, step: Step[Any], cached: bool) -> None:
        super().finished(step, cached)
        self.progress.finished(step.stage, cached)

    def cancel(self) -> None:
        for future in self._unfinished:
            future.wrapped_future.cancel()


@contextmanager
def task_runner(runtime: Runtime, store: Store) -> Iterator[TaskRunner]:
    with ExitStack() as stack:
        progress = Progress(dataset_key(store.output))
        tasks = stack.enter_context(ThreadPoolTaskRunner(max_workers=runtime.workers))
        run = TaskRunner(tasks, runtime.workers, store, progress)
        try:
            yield run
            progress.complete()
        except KeyboardInterrupt:
            stack.pop_all()  # leaving the pool would wait for the running steps
            raise
        finally:
            run.cancel()
            progress.close()
