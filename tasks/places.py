"""A place is somewhere that steps run as Prefect tasks. The plainest is a pool of threads in this process."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Protocol

from prefect.futures import PrefectWrappedFuture
from prefect.task_runners import TaskRunner

from tokenmill.engine.runner import Pending
from tokenmill.engine.step import R, Step
from tokenmill.faults import retried_already
from tokenmill.storage.store import Store
from tokenmill.tasks.stages import CACHED, TASKS, Call


class Place(Protocol):
    def submit(self, steps: Sequence[Step[R]]) -> list[Pending[tuple[R, bool]]]:
        """Start steps. Each gives its result, and whether it was cached."""

    def cancel(self) -> None:
        """Withdraw whatever has been submitted and is not finished."""


class Tasks:
    """The place behind one of Prefect's task runners. With `gpu`, steps compute on the GPU of whoever runs them."""

    def __init__(self, runner: TaskRunner[Any], store: Store, *, gpu: bool = False) -> None:
        self.runner, self.store, self.gpu = runner, store, gpu
        self._unfinished: set[PrefectWrappedFuture[Any, Any]] = set()

    def submit(self, steps: Sequence[Step[R]]) -> list[Pending[tuple[R, bool]]]:
        futures = [self.runner.submit(TASKS[step.stage], {"call": Call(step, self.store, self.gpu)}) for step in steps]
        self._unfinished.update(futures)
        return [partial(self.wait, future) for future in futures]

    def wait(self, future: PrefectWrappedFuture[R, Any]) -> tuple[R, bool]:
        with retried_already():
            result = future.result()
        self._unfinished.discard(future)
        return result, future.state.name == CACHED

    def cancel(self) -> None:
        while self._unfinished:
            self._unfinished.pop().wrapped_future.cancel()
