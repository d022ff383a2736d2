"""An executor hands tasks to one of Prefect's task runners, and names the task runs that each one reads from."""

import copyreg
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from uuid import UUID

from prefect import Task
from prefect.client.schemas.objects import RunInput, TaskRunResult
from prefect.futures import PrefectFuture, PrefectWrappedFuture
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner
from prefect.utilities.annotations import quote

from tokenmill.core.faults import retried_already
from tokenmill.engine.performer import Done, Pending
from tokenmill.service.prefect_private import run_task

CACHED = "Cached"
"""The name of the state of a task run that had nothing to do."""

# Left to itself, a quote comes out of a pickle with its value inside one more tuple.
copyreg.pickle(quote, lambda quoted: (quote, (quoted.unquote(),)))


class Executor:
    """Submits task runs, and remembers the unfinished ones so that they can be withdrawn.

    One that `is_local` runs them on our own threads.
    """

    def __init__(self, runner: TaskRunner[Any], *, is_local: bool = True) -> None:
        self.runner, self.is_local = runner, is_local
        self._unfinished: set[PrefectFuture[Any]] = set()

    def submit(
        self, task: Task[..., Any], parameters: Mapping[str, Any], after: Mapping[str, frozenset[str]]
    ) -> Pending[Done[Any]]:
        """`after` has, by parameter, the task runs that made its value. The UI draws an edge from each."""
        future = self.runner.submit(task, _quoted(parameters), dependencies=_edges(after))
        self._unfinished.add(future)
        return partial(self.wait, future)

    def wait(self, future: PrefectFuture[Any]) -> Done[Any]:
        future.wait()
        self._unfinished.discard(future)
        with retried_already():
            return Done(future.result(), future.state.name == CACHED, frozenset([str(future.task_run_id)]))

    def gpu_workers(self) -> "Executor | None":
        """The executor for those of its workers that have a GPU, if it knows of any."""
        return None

    def cancel(self) -> None:
        while self._unfinished:
            if isinstance(future := self._unfinished.pop(), PrefectWrappedFuture):
                future.wrapped_future.cancel()


def call_here(task: Task[..., Any], parameters: Mapping[str, Any], after: Mapping[str, frozenset[str]]) -> Done[Any]:
    """Run a task in the flow's own thread, where Ctrl-C reaches it."""
    state = run_task(task, parameters=_quoted(parameters), dependencies=_edges(after), return_type="state")
    with retried_already():
        return Done(state.result(), state.name == CACHED, frozenset([str(state.state_details.task_run_id)]))


def _quoted(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Unless they are quoted, Prefect searches every value for futures, several times."""
    return {name: quote(value) for name, value in parameters.items()}


def _edges(after: Mapping[str, frozenset[str]]) -> dict[str, set[RunInput]]:
    return {name: {TaskRunResult(id=UUID(run)) for run in runs} for name, runs in after.items()}


@contextmanager
def threads(count: int) -> Iterator[Executor]:
    with ExitStack() as stack:
        try:
            yield Executor(stack.enter_context(ThreadPoolTaskRunner(max_workers=count)))
        except BaseException as error:
            if not isinstance(error, Exception):
                stack.pop_all()  # interrupted or cancelled: leaving the pool would wait for the running steps
            raise
