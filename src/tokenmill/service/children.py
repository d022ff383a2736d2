"""Model steps as child runs on the GPU pool.

A child is given a reference to a list of jobs, and leaves their receipts in the store, where the parent finds them one
by one. So whatever a killed child had finished is kept, and its successor gets only the rest.
"""

import pickle
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Any, cast
from uuid import UUID

from prefect import get_client, runtime
from prefect.client.schemas.filters import WorkerFilter
from prefect.client.schemas.objects import FlowRun, State, WorkerStatus
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Cancelling

from tokenmill.core.errors import DamagedError, TokenmillError
from tokenmill.core.storage.store import Store, files_in
from tokenmill.engine.job import Executor, Finished, Job, Pending
from tokenmill.service.paging import every, every_run
from tokenmill.service.pools import CHILD_DEPLOYMENT, GPU_POOL

START_A_WORKER = f"Start one on a machine with a GPU: tokenmill worker --pool {GPU_POOL}"

_POLL_SECONDS = 1
_SUCCESSORS = 3


def online_workers() -> int:
    """A killed worker still counts for half a minute, which is why children have a deadline too."""
    with get_client(sync_client=True) as client:
        try:
            client.read_deployment_by_name(CHILD_DEPLOYMENT)
            online = WorkerFilter.model_validate({"status": {"any_": [WorkerStatus.ONLINE]}})
            return len(every(lambda offset: client.read_workers_for_work_pool(GPU_POOL, online, offset=offset)))
        except ObjectNotFound:
            return 0


@dataclass(frozen=True)
class StandIn:
    """The executor that takes over from the GPU pool: this machine's GPU, or else the CPU."""

    executor: Executor
    is_gpu: bool


@dataclass
class _Child:
    """A child run's jobs, and how many runs have crashed on them before it."""

    jobs: list[Job]
    predecessors: int


class Children(Executor):
    """The executor for the GPU pool.

    `here` runs the jobs whose model steps are all cached. `stand_in` is asked when no GPU worker comes in time, or
    when one fails.
    """

    def __init__(
        self,
        store: Store,
        here: Executor,
        patience: float,
        stand_in: Callable[[], StandIn | None],
        say: Callable[[str], None],
    ) -> None:
        self.store, self.here, self.patience, self.stand_in, self.say = store, here, patience, stand_in, say
        self._children: dict[UUID, _Child] = {}
        self._tasks: dict[str | None, str] = {}
        """By the key of each job that a child was given, the task run that stands for that child in its parent."""
        self._taken_over: dict[str | None, Pending] = {}
        self._stood_in: Executor | None = None
        self._staffed = time.monotonic()
        self.cancel()  # children that a killed attempt of this run left behind would repeat the new ones' work

    def submit(self, jobs: Sequence[Job], store: Store) -> list[Pending]:
        with_receipts = [job.with_receipt() for job in jobs]
        costly = {job.key: job for job in with_receipts if job.has_costly_work(store)}
        new = [job for key, job in costly.items() if key not in self._tasks]
        count = min(len(new), online_workers() or 1)
        for first in range(count):  # dealt like cards, so that results arrive in about the order they are needed
            self._start(new[first::count], 0)
        return [
            partial(self._wait, sent) if sent.key in costly else self.here.submit([job], store)[0]
            for job, sent in zip(jobs, with_receipts, strict=True)
        ]

    def _start(self, jobs: Sequence[Job], predecessors: int) -> None:
        order = self.store.put([pickle.dumps(jobs)])
        parameters = {
            "store": str(self.store.folder),
            "output": str(self.store.output),
            "steps": order.model_dump(),
            "version": version("tokenmill"),
        }
        name = f"{len(jobs)} model step{'s' * (len(jobs) > 1)} for {runtime.flow_run.name}"
        child = cast(FlowRun, run_deployment(CHILD_DEPLOYMENT, parameters=parameters, flow_run_name=name, timeout=0))
        self._children[child.id] = _Child(list(jobs), predecessors)
        self._tasks |= {job.key: str(child.parent_task_run_id) for job in jobs}
        self._staffed = time.monotonic()

    def _wait(self, job: Job) -> Finished:
        while job.key not in self._taken_over:
            if finished := job.stored_result(self.store):
                return finished._replace(task=self._tasks.get(job.key))
            if not self._children:
                raise DamagedError(f"The result of {job.label} has gone from the store.")
            time.sleep(_POLL_SECONDS)
            self._check_children()
        return self._taken_over[job.key]()

    def _states(self) -> dict[UUID, State[Any]]:
        """Those of every child that this flow run has had, but for deleted ones."""
        ours = {"parent_flow_run_id": {"any_": [runtime.flow_run.id]}}
        with get_client(sync_client=True) as client:
            return {run.id: run.state for run in every_run(client, ours) if run.state}

    def _left(self, child: _Child) -> list[Job]:
        return [job for job in child.jobs if job.stored_result(self.store) is None]

    def _check_children(self) -> None:
        states = self._states()
        for run in list(self._children):
            state = states.get(run) or Cancelled(message="It was deleted.")
            if state.is_final() and run in self._children:
                self._replace_if_unfinished(run, state)
            elif state.is_running():
                self._staffed = time.monotonic()
        if self._children and time.monotonic() - self._staffed > self.patience:
            late = f"No worker of the pool {GPU_POOL} took the model steps within {self.patience:g} seconds."
            if (stand_in := self.stand_in()) is None:
                raise TokenmillError(f"{late} {START_A_WORKER}")
            self._take_over(stand_in, late)

    def _take_over(self, stand_in: StandIn, reason: str) -> None:
        self.say(f"{reason} They run on {'the GPU of this machine' if stand_in.is_gpu else 'the CPU'} instead.")
        left = [job for child in self._children.values() for job in self._left(child)]
        self._cancel_children()
        self._stood_in = stand_in.executor
        self._taken_over.update(zip((job.key for job in left), stand_in.executor.submit(left, self.store), strict=True))

    def _replace_if_unfinished(self, run: UUID, state: State[Any]) -> None:
        """A child that has crashed gets a successor for the steps that it left.

        One that has failed, perhaps because it cannot see the store, leaves them to a GPU here if there is one.
        """
        child = self._children[run]
        if not (left := self._left(child)):
            del self._children[run]
            return
        for file in files_in([job.arguments for job in left]):
            if not self.store.has(file):
                raise DamagedError(f"{self.store.folder}/{file.path} is missing.")
        ended = f"A run on the pool {GPU_POOL} ended as {state.name}: {state.message}"
        if state.is_crashed() and child.predecessors < _SUCCESSORS:
            self.say(f"A GPU worker was lost. Its {len(left):,} unfinished steps go to another.")
            del self._children[run]
            self._start(left, child.predecessors + 1)
        elif state.is_failed() and (stand_in := self.stand_in()) and stand_in.is_gpu:
            self._take_over(stand_in, f"{ended} Model steps are left.")
        else:
            raise TokenmillError(ended)

    def finish(self) -> None:
        """Let children whose results are all in record their end, so that none outlasts its parent."""
        deadline = time.monotonic() + 10
        while not all(state.is_final() for state in self._states().values()) and time.monotonic() < deadline:
            time.sleep(0.2)

    def cancel(self) -> None:
        if self._stood_in:
            self._stood_in.cancel()
        self._cancel_children()

    def _cancel_children(self) -> None:
        self._children.clear()
        self._tasks.clear()
        with get_client(sync_client=True) as client:
            for run, state in self._states().items():
                if not state.is_final() and not state.is_cancelling():
                    ending = Cancelled if state.is_scheduled() else Cancelling
                    client.set_flow_run_state(run, ending(message="Its parent no longer needs it."))
