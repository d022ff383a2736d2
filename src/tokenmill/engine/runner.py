"""Runners carry a pipeline out. They decide how finely a stage is divided, and a subclass decides where it runs."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from tokenmill.engine.performer import Done, Pending, Performer
from tokenmill.engine.stage import Context, Product, Stage, call_stage, products_in, with_marks
from tokenmill.engine.step import R, Step
from tokenmill.errors import DamagedError

T = TypeVar("T")


class Runner(Performer, ABC):
    """A performer that has several workers, and that runs whole stages too: with `each`, `spread` or `here`.

    `parts` is how many parts the build expects, for showing progress.
    """

    def __init__(self, performer: Performer, workers: int) -> None:
        super().__init__(performer.store)
        self.workers = workers
        self.parts = 0

    @abstractmethod
    def submit_stage(self, stage: Stage[T], build: Context, arguments: Sequence[Any]) -> Pending[Done[T]]:
        """Start one call of a stage on a worker."""

    def each(self, stage: Stage[list[T]], build: Context, items: Iterable[Product], *shared: Any) -> Iterator[T]:
        """Call a stage once for every item, on the workers. The results come lazily, and in order."""
        portable = build.portable()
        if isinstance(items, Sized):
            self.parts = len(items)
        for done in self.ahead(items, lambda item: self.submit_stage(stage, portable, ([item], *shared))):
            self.journal.add(outcome for product in products_in(done.result) for outcome in product.outcomes)
            self.parts += len(done.result) - 1
            yield from with_marks(done.result, done.made_by, frozenset())

    def spread(self, stage: Stage[T], build: Context, *arguments: Any) -> T:
        """Call a stage that needs many parts at once. It runs here, and each of its steps goes to a worker."""
        return stage.work(build.using(self), *arguments)

    def here(self, stage: Stage[T], build: Context, *arguments: Any) -> T:
        """Call a stage that has no steps, and changes the output. It sees the journal of all that came before."""
        return self.spread(stage, build, *arguments)

    def rebuild_damaged(self, attempt: Callable[[], T]) -> T:
        """Repeat a build that meets a damaged file, which by then has been removed, until it meets none."""
        met: Counter[str] = Counter()
        while True:
            try:
                return attempt()
            except DamagedError as error:
                met[str(error)] += 1
                if met[str(error)] > 2:
                    raise
                self.journal.begin_again()


class LocalRunner(Runner):
    """The runner that needs no server: it gives stages and steps to a pool of threads."""

    def __init__(self, performer: Performer, workers: int, pool: Executor) -> None:
        super().__init__(performer, workers)
        self._performer, self._pool = performer, pool

    @classmethod
    @contextmanager
    def open(cls, performer: Performer, workers: int) -> Iterator["LocalRunner"]:
        with ThreadPoolExecutor(workers) as pool:
            yield cls(performer, workers, pool)

    def submit(self, steps: Sequence[Step[R]]) -> list[Pending[Done[R]]]:
        return [self._pool.submit(self._performer.attempt, step).result for step in steps]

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
