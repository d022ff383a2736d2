"""Running a build's stages and steps as Prefect tasks: on threads, on a Dask cluster, or on the flow's own runner."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

from prefect.context import FlowRunContext
from prefect.task_runners import TaskRunner

from tokenmill.core.errors import InputError
from tokenmill.core.faults import retry_transient
from tokenmill.core.runtime import Runtime
from tokenmill.engine.performer import Done, Pending, made_by
from tokenmill.engine.runner import Runner
from tokenmill.engine.stage import Context, Stage, products_in, with_marks
from tokenmill.engine.step import R, Step
from tokenmill.releases.leases import running
from tokenmill.service.children import Route
from tokenmill.service.executor import Executor, call_here, threads
from tokenmill.service.progress import Progress
from tokenmill.service.served_flow import NoRunnerGiven
from tokenmill.stages.build import Build
from tokenmill.tasks.caching import StageTask
from tokenmill.tasks.routing import TaskRoute, model_route

T = TypeVar("T")

# Someone else's task runner does not say how many workers it has, and a cluster can grow at any time, often because
# tasks are waiting. So they are given tasks as if they had at least so many. A waiting task holds only references.
_WORKERS_ELSEWHERE = 256


class PrefectRunner(Runner):
    """Runs a build's stages and steps as Prefect tasks, and shows their progress."""

    def __init__(self, build: Build, executor: Executor, workers: int, progress: Progress) -> None:
        super().__init__(build.performer, workers)
        self._executor, self._progress = executor, progress
        self._route: Route = TaskRoute(executor, self.store)
        self.model_route: Route = self._route

    def note(self, text: str) -> None:
        self.notes.append(text)
        self._progress.say(text)

    def submit(self, steps: Sequence[Step[R]]) -> list[Pending[Done[R]]]:
        route = self.model_route if steps and steps[0].wants_gpu else self._route
        return [self._shown(step.stage, pending) for step, pending in zip(steps, route.submit(steps), strict=True)]

    def submit_stage(self, stage: Stage[T], build: Context, arguments: Sequence[Any]) -> Pending[Done[T]]:
        return self._shown(stage.name, self._executor.submit(*_call(stage, build, arguments)))

    def here(self, stage: Stage[T], build: Context, *arguments: Any) -> T:
        done = call_here(*_call(stage, build.using(self), arguments))
        result: T = with_marks(done.result, done.made_by, frozenset())
        return result

    def _shown(self, stage: str, pending: Pending[Done[T]]) -> Pending[Done[T]]:
        def wait() -> Done[T]:
            done = pending()
            self._progress.finished(stage, done.cached)
            return done

        self._progress.started(stage, self.groups)
        return wait

    def rebuild_damaged(self, attempt: Callable[[], T]) -> T:
        """Also repeats a build that meets a passing fault between its tasks."""

        def once() -> T:
            self.journal.begin_again()
            try:
                return attempt()
            except BaseException:
                self.cancel()
                raise

        return super().rebuild_damaged(lambda: retry_transient(once))

    def cancel(self) -> None:
        for route in (self._route, self.model_route):
            with suppress(Exception):  # the fault that led here is the one to report
                route.cancel()


def _call(
    stage: Stage[Any], build: Context, arguments: Sequence[Any]
) -> tuple[StageTask[..., Any], dict[str, Any], dict[str, frozenset[str]]]:
    """A stage's task, its parameters by name, and the task runs that made each."""
    assert isinstance(stage, StageTask)
    parameters = inspect.signature(stage.work).bind(build, *arguments).arguments
    return stage, parameters, {name: made_by(products_in(value)) for name, value in parameters.items()}


def for_this_flow(runtime: Runtime) -> Runtime:
    """Workers that are not this process's own threads hash the files too."""
    return replace(runtime, hash_later=bool(runtime.cluster or _given_runner()))


def _given_runner() -> TaskRunner[Any] | None:
    context = FlowRunContext.get()
    return context.task_runner if context and not isinstance(context.task_runner, NoRunnerGiven) else None


@contextmanager
def prefect_runner(build: Build, device: str | None = None) -> Iterator[PrefectRunner]:
    """`device` says where the build's model steps go, for a flow that runs them."""
    with ExitStack() as stack:
        stack.enter_context(running(build.store.output))
        progress = Progress(build.store.output)
        executor, workers = _executor(build, stack, progress.say)
        stack.callback(progress.close)
        run = PrefectRunner(build, executor, workers, progress)
        if device and any(operation.operator.wants_gpu for operation in build.operations):
            route = model_route(device, executor, build.store, build.runtime.patience, run.note)
            run.model_route = stack.enter_context(route)
        try:
            yield run
        except BaseException:
            run.cancel()
            raise
        progress.complete()


def _executor(build: Build, stack: ExitStack, say: Callable[[str], None]) -> tuple[Executor, int]:
    """Where tasks run, and how many of them at once."""
    runtime = build.runtime
    if given := _given_runner():
        if runtime.cluster:
            raise InputError("This flow has been given both a task runner and a cluster. Leave one of them out.")
        return Executor(given, is_local=False), max(runtime.workers, _WORKERS_ELSEWHERE)
    if not runtime.cluster:
        return stack.enter_context(threads(runtime.workers)), runtime.workers
    from tokenmill.service.cluster import LOCAL, connect

    sources = [files[0].path for files in build.corpus.files if files]
    cluster = stack.enter_context(connect(runtime, build.store, sources, say))
    return cluster, runtime.workers if runtime.cluster == LOCAL else max(cluster.threads(), _WORKERS_ELSEWHERE)
