"""The executor that makes each job a Prefect task run, and names the task runs that it reads from."""

import copyreg
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any, TypeVar
from uuid import UUID

from prefect import Task
from prefect.client.schemas.objects import RunInput, TaskRunResult
from prefect.futures import PrefectFuture, PrefectWrappedFuture
from prefect.states import Cancelled
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner
from prefect.utilities.annotations import quote

from tokenmill.core.display import plural
from tokenmill.core.errors import InputError
from tokenmill.core.runtime import gpu_device
from tokenmill.core.storage.faults import retried_already
from tokenmill.core.storage.store import Store
from tokenmill.engine.job import Executor, Finished, Job, Pending
from tokenmill.engine.threads import SharedThreads, WithdrawnError
from tokenmill.service.prefect_private import run_task
from tokenmill.service.task_runs import completed, task_body, task_options
from tokenmill.stages.libraries import difference

T = TypeVar("T")

# Left to itself, a quote comes out of a pickle with its value inside one more tuple.
copyreg.pickle(quote, lambda quoted: (quote, (quoted.unquote(),)))


class TaskExecutor(Executor):
    """Hands tasks to one of Prefect's task runners. It `is_local` if that has this process's own threads.

    With `on_gpu`, models compute on the GPU of whoever runs the task. A task fails where the versions of the
    `libraries` are others.
    """

    def __init__(
        self,
        runner: TaskRunner[Any],
        *,
        is_local: bool = True,
        on_gpu: bool = False,
        libraries: Mapping[str, str] | None = None,
        shared_threads: SharedThreads | None = None,
    ) -> None:
        self.shared_threads = shared_threads
        self.runner, self.is_local, self.on_gpu, self.libraries = runner, is_local, on_gpu, libraries or {}
        self._unfinished: set[PrefectFuture[Any]] = set()

    def submit(self, jobs: Sequence[Job], store: Store) -> list[Pending]:
        futures = []
        common = {"store": store, "on_gpu": self.on_gpu, "libraries": self.libraries, "threads": self.shared_threads}
        for job in jobs:
            parameters = _quoted({"job": job, **common})
            futures.append(
                self.runner.submit(_job_task(job.stage), parameters, dependencies={"job": _edges(job.after)})
            )
            self._unfinished.add(futures[-1])
        return [partial(self.wait, future) for future in futures]

    def wait(self, future: PrefectFuture[Any]) -> Finished:
        future.wait()
        self._unfinished.discard(future)
        with retried_already():
            finished: Finished = future.result()
        return finished._replace(task=str(future.task_run_id))

    def call(self, name: str, work: Callable[[], T], after: frozenset[str]) -> tuple[T, str | None]:
        """It runs in the flow's own thread, where Ctrl-C reaches it."""
        return _run_here(_work_task(name), "", work, after)

    def record_cached(self, jobs: Sequence[Job]) -> str | None:
        first, after = jobs[0], frozenset[str]().union(*(job.after for job in jobs))
        label = f"{first.label}, and {plural(len(jobs) - 1, 'more group')}" if len(jobs) > 1 else first.label
        return _run_here(_work_task(first.stage), label, partial(completed, None, was_cached=True), after)[1]

    def gpu_workers(self) -> "TaskExecutor | None":
        """The executor for those of its workers that have a GPU, if it knows of any."""
        return None

    def cancel(self) -> None:
        while self._unfinished:
            if isinstance(future := self._unfinished.pop(), PrefectWrappedFuture):
                future.wrapped_future.cancel()
        if self.shared_threads:
            self.shared_threads = self.shared_threads.withdraw()


@cache
def _job_task(stage: str) -> Task[..., Any]:
    return Task(_run_job, **task_options(stage, lambda parameters: parameters["job"].label))


def _run_job(job: Job, store: Store, on_gpu: bool, libraries: Mapping[str, str], threads: SharedThreads | None) -> Any:
    """Run the steps of one job, unless the store has their results."""
    with task_body():
        if different := difference(libraries):
            raise InputError(f"The worker on {socket.gethostname()} {different}")
        try:
            finished = job.run(store, gpu_device() if on_gpu else "cpu", threads)
        except WithdrawnError:
            return Cancelled(message="The build has stopped. Finished steps are kept.")
    return completed(finished, was_cached=finished.was_cached)


def _run_here(task: Task[..., Any], label: str, work: Callable[[], T], after: frozenset[str]) -> tuple[T, str]:
    parameters = {"label": label, "work": quote(work)}
    state = run_task(task, parameters=parameters, dependencies={"work": _edges(after)}, return_type="state")
    with retried_already():
        return state.result(), str(state.state_details.task_run_id)


@cache
def _work_task(name: str) -> Task[..., Any]:
    return Task(_run_work, **task_options(name, lambda parameters: parameters["label"]))


def _run_work(label: str, work: Callable[[], T]) -> T:
    """Do the work of a stage that takes the whole corpus."""
    with task_body():
        return work()


def _quoted(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Unless they are quoted, Prefect searches every value for futures, several times."""
    return {name: quote(value) for name, value in parameters.items()}


def _edges(after: frozenset[str]) -> set[RunInput]:
    return {TaskRunResult(id=UUID(task)) for task in after}


@contextmanager
def threads(count: int, *, on_gpu: bool = False) -> Iterator[TaskExecutor]:
    with SharedThreads(count) as shared, ExitStack() as stack:
        try:
            runner = stack.enter_context(ThreadPoolTaskRunner[Any](max_workers=count))
            yield TaskExecutor(runner, on_gpu=on_gpu, shared_threads=shared)
        except BaseException as error:
            if not isinstance(error, Exception):
                stack.pop_all()  # interrupted or cancelled: leaving the pool would wait for the running steps
            raise
