"""A job is the work of one task: a function, applied to one group. An executor decides where jobs run.

A job of a large build has a receipt of its own, which stands for those of all its steps. So an unchanged build reads
one receipt for each group, and not thousands. The receipt's key covers everything, tokenmill's code included, so it
sometimes changes needlessly. That costs little, because the job then finds its steps cached.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

from tokenmill.core.errors import DamagedError
from tokenmill.core.frozen import Frozen
from tokenmill.core.runtime import Device
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.memory import Streams
from tokenmill.core.storage.store import Store
from tokenmill.engine.dry_run import ScratchStore
from tokenmill.engine.group import Group, pack
from tokenmill.engine.journal import Outcome
from tokenmill.engine.keys import code_digest, key_of
from tokenmill.engine.step import R, Step
from tokenmill.engine.step_runner import StepRunner
from tokenmill.engine.threads import SharedThreads

T = TypeVar("T")


class Finished(NamedTuple):
    """What a job made, and what became of its steps. `task` is the id of the task that ran it, if it has one."""

    groups: list[Group[Any]]
    outcomes: list[Outcome]
    was_cached: bool
    task: str | None = None


class _StoredGroup(Frozen):
    label: str
    count: int
    totals: dict[str, int]
    file: File | None


class _JobResult(Frozen):
    groups: list[_StoredGroup]
    outcomes: list[Outcome]


class JobRunner(StepRunner):
    """What a job's work is given. It spreads the job's items over the machine's `threads`, if it has any."""

    threads: SharedThreads | None = None

    def each(self, function: Callable[..., T], arguments: Iterable[tuple[Any, ...]]) -> Iterator[T]:
        """`function(run, *given)` for each tuple of arguments. The results, and the journal, keep their order."""

        def call(given: tuple[Any, ...]) -> tuple[T, StepRunner]:
            own = self._for_item()
            result = function(own, *given)
            own.release(given[0])
            return result, own

        for result, own in (self.threads.map if self.threads else map)(call, arguments):
            self.journal.add(own.journal.outcomes)
            self._has_run_a_step |= own._has_run_a_step
            yield result

    def _for_item(self) -> Self:
        return type(self)(self.store, self.processes, self.device, self.run_id)


@dataclass(frozen=True, eq=False, kw_only=True)
class Job:
    """The call `work(run, *arguments)`, which gives items of `item_type`. It can be pickled.

    Its task is named after the `stage` and the `label`, and the UI draws an edge to it from each task in `after`. A
    job that has a `key` puts its items in the store, and leaves a receipt.
    """

    stage: str
    label: str
    work: Callable[..., Iterable[Any]]
    arguments: tuple[Any, ...]
    item_type: Any
    run_id: str
    fanout: int = 1
    processes: int = 1
    wants_gpu: bool = False
    after: frozenset[str] = frozenset()
    key: str | None = None

    def with_receipt(self) -> Self:
        return self if self.key else replace(self, key=key_of(code_digest(), self.work, self.arguments, self.fanout))

    def run(self, store: Store, device: Device = "cpu", threads: SharedThreads | None = None) -> Finished:
        if stored := self.stored_result(store):
            return stored._replace(was_cached=True)
        streams = Streams(threads.count if threads else 1)
        run = JobRunner(store.with_memory(streams), self.processes, device, self.run_id)
        run.threads = threads
        items = self.work(run, *self.arguments)
        groups = pack(items, self.item_type, self.label, fanout=self.fanout, store=store if self.key else None)
        if self.key is None:
            return Finished(groups, run.journal.outcomes, run.found_all_cached)
        result = _JobResult(
            groups=[_StoredGroup(label=g.label, count=g.count, totals=g.totals, file=g.file) for g in groups],
            outcomes=run.journal.summed(self.stage, self.key, self.label),
        )
        store.set(self.key, result, steps=store.put_keys(run.journal.keys()), run_id=self.run_id)
        return Finished(groups, result.outcomes, run.found_all_cached)

    def stored_result(self, store: Store) -> Finished | None:
        """What the job's receipt says. If another run wrote that, none of its steps count as run."""
        if self.key is None or (receipt := store.get(self.key)) is None:
            return None
        result = _JobResult.model_validate(receipt.result)
        groups: list[Group[Any]] = [Group(item_type=self.item_type, **dict(group)) for group in result.groups]
        is_own = receipt.run_id == self.run_id
        outcomes = result.outcomes if is_own else [outcome._replace(ran=0) for outcome in result.outcomes]
        return Finished(groups, outcomes, was_cached=False)

    def has_costly_work(self, store: Store) -> bool:
        """Whether it would run a step that is not cheap. Finding that out changes nothing."""
        if self.stored_result(store):
            return False
        with TemporaryDirectory(prefix="tokenmill-probe-") as scratch:
            try:
                for _ in self.work(_Probe(ScratchStore.over(store, scratch)), *self.arguments):
                    pass
            except (_CostlyStep, DamagedError):
                return True
        return False


class _CostlyStep(Exception):
    pass


class _Probe(JobRunner):
    def _run(self, step: Step[R]) -> R:
        if not step.cheap:
            raise _CostlyStep
        return super()._run(step)


Pending: TypeAlias = Callable[[], Finished]
"""Waits for a job that has been submitted."""


class Executor(ABC):
    """Runs jobs somewhere: on threads, as Prefect tasks, on a Dask cluster, or on the GPU pool.

    `notes` is what a run's summary should say about where they ran. On one machine, they share its `shared_threads`.
    """

    notes: Sequence[str] = ()
    shared_threads: SharedThreads | None = None

    @abstractmethod
    def submit(self, jobs: Sequence[Job], store: Store) -> list[Pending]:
        """Start some jobs of one stage."""

    def record_cached(self, jobs: Sequence[Job]) -> str | None:
        """Show some jobs of one stage, which need not run, as one task. Gives its id, if there is one."""
        return None

    def cancel(self) -> None:  # noqa: B027 - there may be nothing to withdraw
        """Withdraw the jobs that have not finished."""

    def expect(self, groups: int) -> None:  # noqa: B027 - it need not show progress
        """Be told how many groups the build has, as far as that is known."""

    def call(self, name: str, work: Callable[[], T], after: frozenset[str]) -> tuple[T, str | None]:
        """Do some work in the calling thread, as a task of this name. Gives its value, and the task's id if any."""
        return work(), None


class InlineExecutor(Executor):
    """Runs each job at once, in the calling thread."""

    def submit(self, jobs: Sequence[Job], store: Store) -> list[Pending]:
        return [_already(job.run(store)) for job in jobs]


def _already(finished: Finished) -> Pending:
    return lambda: finished


class ThreadExecutor(Executor):
    """Runs jobs on a pool of threads. It needs no server."""

    def __init__(self, pool: ThreadPoolExecutor, shared_threads: SharedThreads | None = None) -> None:
        self._pool, self.shared_threads = pool, shared_threads
        self._futures: list[Future[Finished]] = []

    def submit(self, jobs: Sequence[Job], store: Store) -> list[Pending]:
        futures = [self._pool.submit(job.run, store, threads=self.shared_threads) for job in jobs]
        self._futures += futures
        return [future.result for future in futures]

    def cancel(self) -> None:
        while self._futures:
            self._futures.pop().cancel()
        if self.shared_threads:
            self.shared_threads = self.shared_threads.withdraw()
