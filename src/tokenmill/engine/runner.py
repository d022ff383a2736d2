"""The runner: the one scheduler, for builds of any size. A pipeline is written in its terms.

    parts = run.flat_map("load", load_input, run.distribute(inputs, ...), schema)
    sizes = run.reduce("count", measure_part, parts)            # learn something from the whole corpus,
    parts = run.map("encode", encode_part, parts, sizes)        # and give it back to each part

Each of these functions takes a `StepRunner`, one item and the other arguments, and does its work with `run.cached`. The
runner makes a job of it for each group, and hands those to an executor. It alone knows of groups, of the counts of
steps, of dry runs and of the UI's edges.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import chain, islice
from tempfile import TemporaryDirectory
from typing import Any, ParamSpec, TypeVar, cast, get_args, get_type_hints

from tokenmill.core.errors import DamagedError
from tokenmill.core.storage.folder import LocalFolder
from tokenmill.core.storage.store import Store
from tokenmill.engine import grouping
from tokenmill.engine.dry_run import ScratchStore
from tokenmill.engine.group import Collection, Group, pack
from tokenmill.engine.job import Executor, Finished, InlineExecutor, Job, JobRunner, Pending, ThreadExecutor
from tokenmill.engine.journal import Journal
from tokenmill.engine.lineage import Lineage
from tokenmill.engine.stats import Stats
from tokenmill.engine.step import R, Step
from tokenmill.engine.step_runner import StepRunner
from tokenmill.engine.threads import SharedThreads

P = ParamSpec("P")
T = TypeVar("T")
S = TypeVar("S", bound=Stats)

_INLINE = InlineExecutor()
_JOBS_AHEAD_PER_WORKER = 2
_ATTEMPTS_PER_DAMAGED_FILE = 3


class Runner(StepRunner):
    """Runs a pipeline on an executor that has so many `workers`. Without one, all runs in the calling thread.

    Work that is marked `light` is not worth a task unless there are hundreds of parts, so the flow does it itself.
    """

    def __init__(
        self, store: Store, executor: Executor = _INLINE, workers: int = 1, processes: int = 1, run_id: str = ""
    ) -> None:
        super().__init__(store, processes, run_id=run_id)
        self.executor, self.workers = executor, workers
        self.lineage = Lineage()
        self.is_large = False
        self._has_hundreds_of_parts = False
        self._width = workers if executor.shared_threads else grouping.TASKS_PER_WORKER * workers
        self._group_count = 0

    def distribute(self, inputs: grouping.Inputs[T], *, passes: int, max_parts: int) -> Collection[T]:
        """A build's inputs as its first collection. This decides whether the build is large, and what its groups are.

        `passes` is the most tasks that the pipeline needs for a group, and `max_parts` the most parts for one task.
        """
        weights = inputs.weights()
        if grouping.is_large(weights, 1):
            self._width = grouping.widest(self._width, self.store)
        self.is_large = grouping.is_large(weights, self._width)
        self._has_hundreds_of_parts = grouping.is_large(weights, grouping.MAX_UNGROUPED_PARTS)
        groups = []
        for group in grouping.group_inputs(inputs, self._width, passes, max_parts):
            names = cast(grouping.Inputs[T], group.held).file_names()
            groups.append(replace(group, made_by=self.lineage.behind_input_files(names)))
        self._expect(len(groups))
        return Collection(groups, self.store)

    def cached(self, step: Step[R]) -> R:
        """A step's result. If it has to run, it does so in the calling thread."""
        result = super().cached(step)
        self.lineage.read(result, self.lineage.behind_step(step))
        return result

    def parallel(self, steps: Iterable[Step[R]], *, count: int = 0, light: bool = False) -> Iterator[R]:
        """The results of some steps of one kind, in order, each from a task.

        Where there may be dozens, say about how many with `count`. Several then share a task.
        """
        groups: deque[Group[Step[R]]] = deque()
        together = bool(self.executor.shared_threads) and (self.is_large or count > grouping.HANDFUL)

        def jobs() -> Iterator[Job]:
            for group in grouping.group_steps(steps, count, self._width, together=together):
                groups.append(group)
                yield self._job_for_steps(group, has_receipt=count > grouping.MAX_UNGROUPED_PARTS)

        for made in self._run_jobs(jobs(), self._executor_for(light)):
            for step, result in zip(groups.popleft().held, made.items(self.store), strict=True):
                self.lineage.read(result, made.made_by, step.files)
                yield result

    def in_task(self, step: Step[R]) -> R:
        """One step's result, from a task of its own."""
        (result,) = self.parallel([step])
        return result

    def map(
        self, stage: str, function: Callable[..., T], items: Collection[Any], *arguments: Any, **options: Any
    ) -> Collection[T]:
        """The collection of `function(run, item, *arguments)` for each item, in tasks named after the `stage`.

        An argument that is itself a collection, with a value for each item, gives the function that item's value. The
        function must be one of a module, and declare the type that it returns. The options are those of `_apply`.
        """

        def apply(some: Collection[Any]) -> Collection[T]:
            return self._apply(stage, _map_group, function, _returned_by(function), some, arguments, **options)

        return self._in_shares(items, apply) if self.is_large and options.get("gpu") else apply(items)

    def flat_map(
        self, stage: str, function: Callable[..., Iterable[T]], items: Collection[Any], *arguments: Any
    ) -> Collection[T]:
        """Like `map`, for a function that gives any number of items."""
        (item_type,) = get_args(_returned_by(function))
        return self._apply(stage, _flat_map_group, function, item_type, items, arguments)

    def reduce(
        self, stage: str, function: Callable[..., S], items: Collection[Any], *arguments: Any, **options: Any
    ) -> S:
        """The total of the stats that a function gives for each item. It is called as in `map`."""
        stats: type[S] = _returned_by(function)
        return stats.total(list(self.subtotals(stage, function, items, *arguments, **options)))

    def subtotals(
        self, stage: str, function: Callable[..., S], items: Collection[Any], *arguments: Any, **options: Any
    ) -> Collection[S]:
        """The totals of runs of consecutive items, for stats that are too large to hold for a whole corpus."""
        return self._apply(stage, _reduce_group, function, _returned_by(function), items, arguments, **options)

    def call(self, function: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
        """Call a function that changes the output, once all that came before has finished. A dry run leaves it out.

        It runs in the flow's own thread, as a task with the function's name.
        """
        for collection in arguments:
            if isinstance(collection, Collection):
                collection.wait()
        if isinstance(self.store, ScratchStore):
            return cast(T, None)
        work = partial(function, *arguments, **keywords)
        value, task = self.executor.call(function.__name__, work, self.lineage.take_unread())
        if task:
            self.lineage.finished(task)
        return value

    def attempt(self, pipeline: Callable[[], T]) -> T:
        """Run a pipeline, and again whenever it meets a damaged file.

        Such a file is removed when it is read, and from then on the store checks receipts closely. So the next
        attempt redoes the steps whose outputs are lost, and no others.
        """
        failures = Counter[str]()
        while True:
            self.journal.outcomes.clear()
            try:
                return pipeline()
            except BaseException as error:
                with suppress(Exception):  # the fault that led here is the one to report
                    self.executor.cancel()
                failures[str(error)] += 1
                if not isinstance(error, DamagedError) or failures[str(error)] == _ATTEMPTS_PER_DAMAGED_FILE:
                    raise
                self.store.doubt(error)

    def _apply(
        self,
        stage: str,
        work: Callable[..., Iterable[Any]],
        function: Callable[..., Any],
        item_type: Any,
        items: Collection[Any],
        arguments: Sequence[Any],
        *,
        about: str = "",
        light: bool = False,
        gpu: bool = False,
    ) -> Collection[Any]:
        """The results of a job for each group. `about` tells its tasks from others of the same stage.

        Jobs that want a `gpu` are all submitted at once, so that the flow can go on with other stages meanwhile.
        """
        executor = self._executor_for(light)
        shared_after = self.lineage.behind(arguments)
        if executor is not _INLINE:
            shared_after |= self.lineage.take_untraceable()

        def jobs() -> Iterator[Job]:
            for given in _zipped([items, *arguments], Collection, Collection.groups):
                groups = [one for one in given if isinstance(one, Group)]
                job = Job(
                    stage=stage,
                    label=f"{about} of {groups[0].label}" if about else groups[0].label,
                    work=work,
                    arguments=(function, given),
                    item_type=groups[0].item_type if isinstance(item_type, TypeVar) else item_type,
                    run_id=self.run_id,
                    fanout=groups[0].fanout if work is _flat_map_group else 1,
                    processes=self.processes,
                    wants_gpu=gpu,
                    after=shared_after.union(*(group.made_by for group in groups)),
                )
                yield job.with_receipt() if self.is_large else job

        def on_read(group: Group[Any], item: object) -> None:
            if executor is _INLINE:
                self.lineage.trace(item, group.made_by)
            elif group.file is None or group.count == 1:  # or the lineage would grow with the parts
                self.lineage.read(item, group.made_by)

        groups = self._run_at_once(list(jobs())) if gpu else self._run_jobs(jobs(), executor)
        return Collection(groups, self.store, on_read)

    def _in_shares(self, items: Collection[Any], apply: Callable[[Collection[Any]], Collection[T]]) -> Collection[T]:
        """Apply a map to groups that are cut into some dozens of shares in all, and join each group's results again.

        A model takes a group's parts one at a time, so a few groups would keep only a few GPUs busy.
        """
        groups = list(items.groups())
        if (fanout := grouping.USUAL_GROUPS // max(len(groups), 1)) < 2:
            return apply(items)

        def repacked(some: Sequence[Group[Any]], label: str, fanout: int) -> list[Group[Any]]:
            made_by = frozenset[str]().union(*(group.made_by for group in some))
            every = chain.from_iterable(group.items(self.store) for group in some)
            packed = pack(every, some[0].item_type, label, fanout=fanout, store=self.store)
            return [replace(group, made_by=made_by) for group in packed]

        shares = [repacked([group], group.label, fanout) for group in groups]
        results = apply(Collection(chain.from_iterable(shares), self.store)).groups()
        joined = (
            repacked(list(islice(results, len(some))), group.label, 1)[0]
            for group, some in zip(groups, shares, strict=True)
        )
        return Collection(joined, self.store)

    def _job_for_steps(self, group: Group[Step[Any]], *, has_receipt: bool) -> Job:
        first = next(iter(group.held))
        job = Job(
            stage=first.stage,
            label=group.label,
            work=_map_group,
            arguments=(StepRunner.cached, (group,)),
            item_type=first.result,
            run_id=self.run_id,
            after=frozenset[str]().union(*map(self.lineage.behind_step, group.held)),
        )
        return job.with_receipt() if has_receipt else job

    def _executor_for(self, light: bool) -> Executor:
        return _INLINE if light and not self._has_hundreds_of_parts else self.executor

    def _run_jobs(self, jobs: Iterable[Job], executor: Executor) -> Iterator[Group[Any]]:
        """The jobs' groups, in order. Only a few jobs are submitted ahead of the one that is waited for."""
        ahead = 0 if executor is _INLINE else _JOBS_AHEAD_PER_WORKER * self.workers
        unread: deque[tuple[Job, Pending, bool]] = deque()
        cached, submitted = _CachedJobs(self._record_cached), 0
        for job in jobs:
            if executor is not _INLINE and (stored := self._stored_result(job)):
                unread.append((job, cached.add(job, stored), False))
                continue
            unread.append((*self._submit([job], executor)[0], True))
            submitted += 1
            while submitted > ahead:
                first, pending, was_submitted = unread.popleft()
                submitted -= was_submitted
                yield from self._wait(first, pending)
        for first, pending, _ in unread:
            yield from self._wait(first, pending)

    def _stored_result(self, job: Job) -> Finished | None:
        """The flow reads a job's receipt itself, where that takes much less time than a task does."""
        is_quick = isinstance(self.store.folder, LocalFolder) and not (self.store.doubts or self.store.damaged)
        return job.stored_result(self.store) if is_quick else None

    def _record_cached(self, jobs: Sequence[Job]) -> str | None:
        for job in jobs:
            self.lineage.started(job.after)
        return self.executor.record_cached(jobs)

    def _run_at_once(self, jobs: Sequence[Job]) -> Iterator[Group[Any]]:
        submitted = self._submit(jobs, self.executor)
        return chain.from_iterable(self._wait(job, pending) for job, pending in submitted)

    def _submit(self, jobs: Sequence[Job], executor: Executor) -> list[tuple[Job, Pending]]:
        if executor is not _INLINE:
            for job in jobs:
                self.lineage.started(job.after)
        return list(zip(jobs, executor.submit(jobs, self.store), strict=True))

    def _wait(self, job: Job, pending: Pending) -> list[Group[Any]]:
        finished: Finished = pending()
        self.journal.add(finished.outcomes)
        self._has_run_a_step |= bool(finished.outcomes) and not finished.was_cached
        if len(finished.groups) > 1:
            self._expect(self._group_count + len(finished.groups) - 1)
        if finished.task:
            self.lineage.finished(finished.task)
        made_by = frozenset([finished.task]) if finished.task else job.after
        return [replace(group, made_by=made_by) for group in finished.groups]

    def _expect(self, groups: int) -> None:
        self._group_count = groups
        self.executor.expect(groups)


class _CachedJobs:
    """The jobs of a stage that need not run. When one is waited for, all that have no task yet are recorded as one."""

    def __init__(self, record: Callable[[Sequence[Job]], str | None]) -> None:
        self._record = record
        self._unrecorded: list[Job] = []
        self._tasks: dict[Job, str | None] = {}

    def add(self, job: Job, stored: Finished) -> Pending:
        self._unrecorded.append(job)
        return lambda: stored._replace(was_cached=True, task=self._take_task(job))

    def _take_task(self, job: Job) -> str | None:
        if job not in self._tasks:
            self._tasks = dict.fromkeys(self._unrecorded, self._record(self._unrecorded))
            self._unrecorded = []
        return self._tasks.pop(job)


@cache
def _returned_by(function: Callable[..., Any]) -> Any:
    return get_type_hints(function)["return"]


def _zipped(arguments: Sequence[Any], kind: type[T], expand: Callable[[T], Iterable[Any]]) -> Iterator[tuple[Any, ...]]:
    """Tuples of arguments, in which those of one `kind` are gone through side by side, and the others are repeated."""
    positions = [position for position, argument in enumerate(arguments) if isinstance(argument, kind)]
    for values in zip(*(expand(arguments[position]) for position in positions), strict=True):
        expanded = dict(zip(positions, values, strict=True))
        yield tuple(expanded.get(position, argument) for position, argument in enumerate(arguments))


def _map_group(run: JobRunner, function: Callable[..., T], arguments: Sequence[Any]) -> Iterator[T]:
    return run.each(function, _zipped(arguments, Group, lambda group: group.items(run.store)))


def _flat_map_group(run: JobRunner, function: Callable[..., Iterable[T]], arguments: Sequence[Any]) -> Iterator[T]:
    return chain.from_iterable(_map_group(run, lambda *given: list(function(*given)), arguments))


def _reduce_group(run: JobRunner, function: Callable[..., S], arguments: Sequence[Any]) -> list[S]:
    each = list(_map_group(run, function, arguments))
    return [type(each[0]).total(each).compact(run)]


def dry_run(store: Store, workers: int, pipeline: Callable[[Runner], object]) -> Journal:
    """The journal that a pipeline would leave. Like a real run, it starts again when it meets a damaged file."""
    damaged: set[str] = set()
    while True:
        with (
            TemporaryDirectory(prefix="tokenmill-plan-") as folder,
            SharedThreads(workers) as threads,
            ThreadPoolExecutor(workers) as pool,
        ):
            scratch = ScratchStore.over(store, folder, damaged)
            run = Runner(scratch, ThreadExecutor(pool, threads), workers)
            try:
                pipeline(run)
                return run.journal
            except DamagedError:
                if scratch.found_damaged <= damaged:
                    raise
                damaged |= scratch.found_damaged
