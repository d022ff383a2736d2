"""Where a build's jobs go. This module alone decides that for those which want a GPU."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

from tokenmill.core.errors import TokenmillError
from tokenmill.core.storage.store import Store
from tokenmill.engine.job import Executor, Finished, Job, Pending
from tokenmill.operators import models
from tokenmill.service.children import START_A_WORKER, Children, StandIn, online_workers
from tokenmill.service.executor import TaskExecutor, threads
from tokenmill.service.pools import GPU_POOL
from tokenmill.service.progress import Progress
from tokenmill.service.watch import EVERY_SECONDS, stop_if_unwanted

T = TypeVar("T")


class Router(Executor):
    """A flow's executor. It passes jobs on to the `usual` one or to that `for_models`, and shows their progress."""

    def __init__(self, usual: Executor, progress: Progress) -> None:
        self.usual = self.for_models = usual
        self.shared_threads = usual.shared_threads
        self.notes: list[str] = []
        self._progress, self._groups = progress, 0
        self._asked = time.monotonic()

    def note(self, text: str) -> None:
        self.notes.append(text)
        self._progress.say(text)

    def expect(self, groups: int) -> None:
        self._groups = groups

    def submit(self, jobs: Sequence[Job], store: Store) -> list[Pending]:
        executor = self.for_models if jobs and jobs[0].wants_gpu else self.usual
        submitted = executor.submit(jobs, store)
        for job in jobs:
            self._progress.started(job.stage, self._groups)
        return [partial(self._wait, job.stage, pending) for job, pending in zip(jobs, submitted, strict=True)]

    def _wait(self, stage: str, pending: Pending) -> Finished:
        if time.monotonic() - self._asked > EVERY_SECONDS:
            stop_if_unwanted()
            self._asked = time.monotonic()
        finished = pending()
        self._progress.finished(stage, finished.was_cached)
        return finished

    def record_cached(self, jobs: Sequence[Job]) -> str | None:
        for job in jobs:
            self._progress.started(job.stage, self._groups)
            self._progress.finished(job.stage, cached=True)
        return self.usual.record_cached(jobs)

    def call(self, name: str, work: Callable[[], T], after: frozenset[str]) -> tuple[T, str | None]:
        return self.usual.call(name, work, after)

    def cancel(self) -> None:
        for executor in (self.usual, self.for_models):
            with suppress(Exception):  # the fault that led here is the one to report
                executor.cancel()


@contextmanager
def model_executor(
    device: str, usual: TaskExecutor, store: Store, patience: float, say: Callable[[str], None]
) -> Iterator[Executor]:
    """`usual` runs the build's other tasks. On this machine a model gets a thread apart, so none queues behind it.

    GPU workers come before this machine's GPU: they may have all of its cards, and each takes one run at a time.
    """
    with threads(1) as own:
        on_cpu, gpu_workers = own if usual.is_local else usual, usual.gpu_workers()
        on_own_gpu = TaskExecutor(own.runner, on_gpu=True)

        def stand_in() -> StandIn | None:
            if models.local_gpu():
                return StandIn(on_own_gpu, is_gpu=True)
            return StandIn(on_cpu, is_gpu=False) if device == "auto" else None

        if device == "cpu":
            say("Model steps run on the CPU.")
            yield on_cpu
        elif gpu_workers:
            say("Model steps run on the Dask workers that have a GPU.")
            yield gpu_workers
        elif workers := online_workers():
            say(f"Model steps run on the pool {GPU_POOL}, which has {workers} worker{'s' * (workers > 1)} online.")
            children = Children(store, on_cpu, patience, stand_in, say)
            yield children
            children.finish()
        elif models.local_gpu():
            say("Model steps run on this machine's GPU.")
            yield on_own_gpu
        elif device == "auto":
            say("Model steps run on the CPU: there is no GPU here, and no GPU worker is online.")
            yield on_cpu
        else:
            on_dask = "" if usual.is_local else ", or a Dask worker with --resources GPU=1"
            raise TokenmillError(
                f"The device is gpu, but there is no GPU here and no GPU worker is online. {START_A_WORKER}{on_dask}"
            )
