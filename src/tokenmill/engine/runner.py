"""Runners carry a pipeline out. They decide how finely a stage is divided, and a subclass decides where it runs."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from tokenmill.core.errors import DamagedError
from tokenmill.engine.group import Group
from tokenmill.engine.performer import Done, Pending, Performer
from tokenmill.engine.stage import Bundle, Context, Stage, call_stage, products_in, with_marks
from tokenmill.engine.step import R, Step

T = TypeVar("T")

MOST_GROUPS = 256


class Runner(Performer, ABC):
    """A performer that has several workers, and that runs whole stages too: with `each`, `spread` or `here`.

    `groups` is how many groups the build expects, for showing progress.
    """

    def __init__(self, performer: Performer, workers: int) -> None:
        super().__init__(performer.store)
        self.workers = workers
        self.groups = 0
        self.most_groups = max(performer.most_groups, min(4 * workers, MOST_GROUPS))
        self._plain = performer

    @abstractmethod
    def submit_stage(self, stage: Stage[T], build: Context, arguments: Sequence[Any]) -> Pending[Done[T]]:
        """Start one call of a stage on a worker."""

    def in_place(self) -> Performer:
        plain = self._plain.with_new_journal()
        plain.journal = self.journal
        return plain

    def each(self, stage: Stage[Any], build: Context, bundles: Iterable[Bundle], *shared: Any) -> Iterator[Group]:
        """Call a stage on the items of every bundle, on the workers. Groups of the results come lazily, in order."""
        portable = build.portable()
        if isinstance(bundles, Sized):
            self.groups = len(bundles)
        for done in self.ahead(bundles, lambda bundle: self.submit_stage(stage, portable, (bundle, *shared))):
            self.journal.add(outcome for product in products_in(done.result) for outcome in product.outcomes)
            self.groups += len(done.result) - 1
            yield from with_marks(done.result, done.made_by, frozenset())

    def spread(self, stage: Stage[T], build: Context, *arguments: Any) -> T:
        """Call a stage that needs many parts at once. It runs here, and each of its steps goes to a worker."""
        return stage.work(build.using(self), *arguments)

    def here(self, stage: Stage[T], build: Context, *arguments: Any) -> T:
        """Call a stage that has no steps, and changes the output. It sees the journal of all that came before."""
        return self.spread(stage, build, *arguments)

    def rebuild_damaged(self, attempt: Callable[[], T]) -> T:
        """Repeat a build that meets a damaged file. From then on the store checks files, so one pass mends all."""
        met: Counter[str] = Counter()
        while True:
            try:
                return attempt()
            except DamagedError as error:
                met[str(error)] += 1
                if met[str(error)] > 2:
                    raise
                self.store.doubt(error)
                self.journal.begin_again()


class LocalRunner(Runner):
    """The runner that needs no server: it gives stages and steps to a pool of threads."""

    def __init__(self, performer: Performer, workers: int, pool: Executor) -> None:
        super().__init__(performer, workers)
        self._pool = pool

    @classmethod
    @contextmanager
    def open(cls, performer: Performer, workers: int) -> Iterator["LocalRunner"]:
        with ThreadPoolExecutor(workers) as pool:
            yield cls(performer, workers, pool)

    def submit(self, steps: Sequence[Step[R]]) -> list[Pending[Done[R]]]:
        return [self._pool.submit(self._plain.attempt, step).result for step in steps]

    def submit_stage(self, stage: Stage[T], build: Context, arguments: Sequence[Any]) -> Pending[Done[T]]:
        future = self._pool.submit(call_stage, stage.work, build, arguments)
        return lambda: Done(*future.result(), frozenset())


class Replay(Generic[T]):
    """An iterator that can be gone through again. It is drawn on only as far as someone has asked."""

    def __init__(self, source: Iterable[T]) -> None:
        self._source = iter(source)
        self._seen: list[T] = []

    def __iter__(self) -> Iterator[T]:
        at = 0
        while True:
            if at == len(self._seen):
                try:
                    self._seen.append(next(self._source))
                except StopIteration:
                    return
            yield self._seen[at]
            at += 1
