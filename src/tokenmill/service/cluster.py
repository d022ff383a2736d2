"""Running the same tasks on a Dask cluster, whose workers may come and go. Each is checked before it does any work.

Dask gives the tasks of a lost worker to another, but one lost host could still fail a build in two ways:

- Dask gives up on a task that has been with four workers that died. The workers of one host, or of jobs with one
  walltime, die together, and a task is handed from each to the next.
- A host that was cut off, or that has lost only the storage, reports that its tasks have run out of retries.

So such tasks are sent again, once every worker has either answered or been dropped.
"""

import logging
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from typing import Any

import dask.base
import dask.config
import distributed
from prefect.settings import get_current_settings

from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.storage.folder import PARTIAL
from tokenmill.core.storage.store import OBJECTS, SHARDS, Store
from tokenmill.core.storage.urls import redact
from tokenmill.engine.job import Finished, Job, Pending
from tokenmill.service import preflight
from tokenmill.service.dask_runner import SentTask, SharingRunner
from tokenmill.service.executor import TaskExecutor
from tokenmill.stages.build import Build
from tokenmill.stages.libraries import libraries_of

LOCAL = "local"
GPU = "GPU"

_CONNECT_SECONDS = 10
_CHECK_SECONDS = 5
_ATTEMPTS = 3
# Dask samples stacks and the GIL for a dashboard that is off, and gives back freed memory that the next part needs.
_LOCAL_SETTINGS = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}


class Cluster(TaskExecutor):
    """The executor of a Dask cluster. With `on_gpu`, only workers that have Dask's resource `GPU` are used."""

    runner: SharingRunner

    def __init__(self, runner: SharingRunner, patience: float, checked: set[str], *, on_gpu: bool = False) -> None:
        super().__init__(runner, is_local=False, on_gpu=on_gpu)
        self.patience, self._checked = patience, checked

    def gpu_workers(self) -> "Cluster | None":
        on_gpus = Cluster(self.runner, self.patience, self._checked, on_gpu=True)
        return on_gpus if on_gpus.threads() else None

    def threads(self) -> int:
        """How many steps the workers that are there now can run at once."""
        return sum(self._workers().values())

    def _workers(self) -> dict[str, int]:
        """The threads of each worker that takes tasks, by its address. Those that are new are checked."""
        workers = self.runner.client.scheduler_info(n_workers=-1)["workers"]
        if new := sorted(workers.keys() - self._checked):
            _check_workers(self.runner.client, new, self.runner.needs)
            self._checked.update(new)
        return {
            address: worker["nthreads"]
            for address, worker in workers.items()
            if worker["status"] != "paused" and (not self.on_gpu or worker["resources"].get(GPU, 0) >= 1)
        }

    def submit(self, jobs: Sequence[Job], store: Store) -> list[Pending]:
        with dask.base.annotate(**{"resources": {GPU: 1}} if self.on_gpu else {}):
            return super().submit(jobs, store)

    def wait(self, future: Any) -> Finished:
        self._await_ending(future)
        while mishap := future.mishap:
            if isinstance(mishap, CancelledError):
                raise TokenmillError("The Dask scheduler has gone. Run again: finished steps are kept.")
            self._workers()  # one that has just joined may be unable even to unpickle a task
            if future.attempts >= _ATTEMPTS or not self._send_again():
                if isinstance(mishap, distributed.KilledWorker):
                    raise TokenmillError(
                        "Several Dask workers died on the same step. Give them more memory or time, or lower part_size."
                    )
                break
            self._await_ending(future)
        return super().wait(future)

    def _await_ending(self, task: SentTask) -> None:
        """Dask waits for ever for a worker that can take a task, so the deadline is kept here."""
        staffed = time.monotonic()
        while True:
            task.wait(_CHECK_SECONDS)
            if task.ending is not None:
                return
            if workers := self._workers():
                staffed = time.monotonic()
                if task.only_to and task.only_to.isdisjoint(workers):
                    task.send()
            elif time.monotonic() - staffed > self.patience:
                kind = f"worker with the resource {GPU}" if self.on_gpu else "worker"
                raise TokenmillError(
                    f"The Dask cluster has had no {kind} for {self.patience:g} seconds, or only such as it has paused "
                    "for want of memory. Start one with `dask worker`, and run again: finished steps are kept."
                )

    def _send_again(self) -> bool:
        """Send all tasks that have met a mishap to the workers that are fit. False if the fault is every worker's."""
        obstacles = _obstacles(self.runner.client, self.runner.needs, list(self._workers()))
        fit = self._workers().keys() - obstacles.keys()
        if obstacles and not fit:
            return False
        for task in self._unfinished:
            if isinstance(task, SentTask) and task.attempts < _ATTEMPTS:
                if task.wrapped_future.done():
                    task.wait(_CHECK_SECONDS)
                if task.mishap:
                    task.send(only_to=fit if obstacles else ())
        return True


@contextmanager
def connect(build: Build, say: Callable[[str], None]) -> Iterator[Cluster]:
    runtime, address = build.runtime, str(build.runtime.cluster)
    with ExitStack() as stack:
        if address == LOCAL:
            stack.enter_context(dask.config.set(_LOCAL_SETTINGS))
            runner = SharingRunner(cluster=stack.enter_context(_local(runtime.workers)))
        else:
            runner = SharingRunner(address=address, client_kwargs={"timeout": _CONNECT_SECONDS})
        stack.enter_context(runner)
        try:
            runner.client.scheduler_info()
        except (OSError, ValueError) as error:
            raise TokenmillError(
                f"Cannot reach the Dask cluster at {redact(address)} ({redact(str(error))}). "
                "Start its scheduler, or leave out --cluster."
            ) from None
        runner.needs = stack.enter_context(_needs(build))
        cluster = Cluster(runner, runtime.patience, set())
        if not cluster.threads():
            say(f"The Dask cluster at {redact(address)} has no worker yet. Waiting for one.")
        yield cluster
        runner.finish()


def _local(workers: int) -> distributed.LocalCluster:
    """Whoever reaches a Dask port can run code, so these are on loopback and ask for a certificate made for the run."""
    return distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        security=True,
        memory_limit=None,
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
    )


@contextmanager
def _needs(build: Build) -> Iterator[preflight.Needs]:
    """The files that workers look for stay for the whole run. After a kill, `gc` takes them for half-written ones."""
    probe, store = f"{PARTIAL}{uuid.uuid4().hex}", build.store
    sources = [files[0].path for files in build.corpus.files if files]
    folders = {"store": (store.folder, f"{OBJECTS}/{probe}"), "output": (store.output, f"{SHARDS}/{probe}")}
    try:
        for folder, path in folders.values():
            folder.write(path, [b"."])
        yield preflight.Needs(folders, sources, str(get_current_settings().api.url), libraries_of(build))
    finally:
        for folder, path in folders.values():
            with suppress(Exception):  # an outage has its own error already
                folder.delete(path)


def _check_workers(client: distributed.Client, workers: list[str], needs: preflight.Needs) -> None:
    """A worker that has left meanwhile is passed over."""
    ours = needs.libraries["tokenmill"]
    # The standard library's function, since a worker may have no tokenmill to run one of ours.
    for worker, theirs in client.run(version, "tokenmill", workers=workers, on_error="return").items():
        if theirs != ours and not isinstance(theirs, OSError):
            has = f"tokenmill {theirs}" if isinstance(theirs, str) else "no tokenmill"
            raise InputError(f"The Dask worker {worker} has {has}, and this run has {ours}. Install the same there.")
    # A worker with an obstacle is asked again: it may have been cut off while it looked, and be back by now.
    if doubted := list(_obstacles(client, needs, workers)):
        for worker, obstacle in _obstacles(client, needs, doubted).items():
            raise InputError(f"The Dask worker {worker} {obstacle}")


def _obstacles(client: distributed.Client, needs: preflight.Needs, workers: list[str]) -> dict[str, object]:
    """What keeps each of some workers from taking part. It waits until each has answered, or is known to be gone."""
    answers = client.run(needs.obstacle, workers=workers, on_error="return")
    return {worker: answer for worker, answer in answers.items() if answer and not isinstance(answer, OSError)}
