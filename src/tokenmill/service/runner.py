"""Running a pipeline as Prefect tasks: on threads, on a Dask cluster, or on the flow's own task runner."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, TypeVar

from prefect.context import FlowRunContext
from prefect.task_runners import TaskRunner

from tokenmill.compat.staging import tidy
from tokenmill.core.errors import InputError
from tokenmill.core.processes import ending_calls
from tokenmill.core.runtime import Runtime
from tokenmill.core.storage.faults import retry_transient
from tokenmill.engine.journal import Journal
from tokenmill.engine.runner import Runner
from tokenmill.recipe.changes import STAGES
from tokenmill.releases.leases import running
from tokenmill.service.executor import TaskExecutor, threads
from tokenmill.service.progress import Progress
from tokenmill.service.routing import Router, model_executor
from tokenmill.service.served_flow import NoRunnerGiven
from tokenmill.stages.build import Build
from tokenmill.stages.libraries import libraries_of

T = TypeVar("T")

# Someone else's task runner does not say how many workers it has, and a cluster can grow at any time, often because
# tasks are waiting. So they are given tasks as if they had at least so many. A waiting task holds only references.
_WORKERS_ELSEWHERE = 256


def run_as_tasks(build: Build, pipeline: Callable[[Runner], T], device: str | None = None) -> T:
    """Run a pipeline, and again if it meets a fault that can pass. `device` says where its model steps go, if any."""
    with ExitStack() as stack:
        stack.enter_context(running(build.store.output))
        progress = Progress(build.store.output)
        executor, workers = _executor(build, stack, progress.say)
        stack.callback(progress.close)
        router = Router(executor, progress)
        if device and any(operation.operator.wants_gpu for operation in build.schema.operations):
            for_models = model_executor(device, executor, build.store, build.runtime.patience, router.note)
            router.for_models = stack.enter_context(for_models)
        stack.enter_context(ending_calls())
        run = Runner(build.store, router, workers, build.runtime.processes)
        result = retry_transient(lambda: run.attempt(lambda: pipeline(run)))
        progress.complete()
        return result


def make_file(build: Build, pipeline: Callable[[Runner], Mapping[str, Any]]) -> dict[str, Any]:
    """Run a build whose result is one file, as the commands do that stand in for older programs.

    It gives the pipeline's counts, with those of its steps. What the store no longer needs is removed.
    """

    def with_journal(run: Runner) -> tuple[Mapping[str, Any], Journal]:
        return pipeline(run), run.journal

    counts, journal = run_as_tasks(build, with_journal)
    tidy(build, journal.keys())
    return {**counts, "steps": {stage: steps.model_dump() for stage, steps in journal.counts(STAGES).items()}}


def for_this_flow(runtime: Runtime) -> Runtime:
    """Workers that are not this process's own threads hash the files too."""
    return replace(runtime, hash_later=bool(runtime.cluster or _given_runner()))


def _given_runner() -> TaskRunner[Any] | None:
    context = FlowRunContext.get()
    return context.task_runner if context and not isinstance(context.task_runner, NoRunnerGiven) else None


def _executor(build: Build, stack: ExitStack, say: Callable[[str], None]) -> tuple[TaskExecutor, int]:
    """Where tasks run, and how many of them at once."""
    runtime = build.runtime
    if given := _given_runner():
        if runtime.cluster:
            raise InputError("This flow has been given both a task runner and a cluster. Leave one of them out.")
        executor = TaskExecutor(given, is_local=False, libraries=libraries_of(build))
        return executor, max(runtime.workers, _WORKERS_ELSEWHERE)
    if not runtime.cluster:
        return stack.enter_context(threads(runtime.workers)), runtime.workers
    from tokenmill.service.cluster import LOCAL, connect

    cluster = stack.enter_context(connect(build, say))
    return cluster, runtime.workers if runtime.cluster == LOCAL else max(cluster.threads(), _WORKERS_ELSEWHERE)
