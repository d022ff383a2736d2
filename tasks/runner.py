"""Running a build's steps as Prefect tasks, each in its place: threads here, a Dask cluster, or GPU workers."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

from prefect.task_runners import ThreadPoolTaskRunner

from tokenmill.engine.runner import Pending, Runner
from tokenmill.engine.step import R, Step
from tokenmill.faults import patiently
from tokenmill.steps.job import Job
from tokenmill.storage.folder import Folder
from tokenmill.tasks.places import Place, Tasks
from tokenmill.tasks.progress import Progress
from tokenmill.tasks.routing import model_place

T = TypeVar("T")


def dataset_key(output: Folder) -> str:
    """What a dataset's artifacts and events are filed under: its folder's name, and a hash of where that is."""
    words = re.findall("[a-z0-9]+", str(output).rpartition("/")[2].lower())
    return "-".join([*words[:6], hashlib.sha256(str(output).encode(errors="replace")).hexdigest()[:6]])


class TaskRunner(Runner):
    """`notes` are for the run's summary."""

    def __init__(self, place: Place, workers: int, progress: Progress) -> None:
        super().__init__(workers)
        self.place = self.model_place = place
        self.progress = progress
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        self.notes.append(text)
        self.progress.say(text)

    def submit(self, steps: Sequence[Step[R]]) -> list[Pending[tuple[R, bool]]]:
        """Steps that are started together are of one stage."""
        return (self.model_place if steps and steps[0].wants_gpu else self.place).submit(steps)

    def started(self, step: Step[Any]) -> None:
        self.progress.started(step.stage, self.parts)

    def finished(self, step: Step[Any], cached: bool) -> None:
        super().finished(step, cached)
        self.progress.finished(step.stage, cached)

    def healing(self, attempt: Callable[[], T]) -> T:
        """Also repeats a build that meets a passing fault between its tasks."""

        def once() -> T:
            self.begin_again()
            try:
                return attempt()
            except BaseException:
                self.cancel()
                raise

        return super().healing(lambda: patiently(once))

    def cancel(self) -> None:
        for place in (self.place, self.model_place):
            with suppress(Exception):  # the fault that led here is the one to report
                place.cancel()


@contextmanager
def threads(count: int) -> Iterator[ThreadPoolTaskRunner[Any]]:
    with ExitStack() as stack:
        try:
            yield stack.enter_context(ThreadPoolTaskRunner(max_workers=count))
        except BaseException as error:
            if not isinstance(error, Exception):
                stack.pop_all()  # interrupted or cancelled: leaving the pool would wait for the running steps
            raise


@contextmanager
def task_runner(job: Job, device: str | None = None) -> Iterator[TaskRunner]:
    """`device` says where the job's model steps go, for a flow that runs them."""
    with ExitStack() as stack:
        cluster = None
        if job.runtime.cluster:
            from tokenmill.service.cluster import connect

            cluster = stack.enter_context(connect(job))
        workers = cluster.threads() if cluster else job.runtime.workers
        progress = Progress(dataset_key(job.store.output))
        stack.callback(progress.close)
        run = TaskRunner(cluster or Tasks(stack.enter_context(threads(workers)), job.store), workers, progress)
        if device and job.models:
            own = stack.enter_context(threads(1))
            run.model_place = stack.enter_context(model_place(job, device, own, cluster, run.note))
        try:
            yield run
        except BaseException:
            run.cancel()
            raise
        progress.complete()
