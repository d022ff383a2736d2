"""Handing steps to whatever performs them, with a bounded number in flight, and counting what was cached."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

from tokenmill.engine.step import R, Step
from tokenmill.errors import DamagedError
from tokenmill.frozen import Frozen

T = TypeVar("T")

Pending: TypeAlias = Callable[[], T]
"""Waits for a started step, and gives its result."""

STAGES = (
    *("cut", "load", "dedup", "annotate", "count", "tokenizer", "measure", "labels"),
    *("encode", "convert", "window", "bucket", "write"),
)
_ALWAYS_COUNTED = ("load", "tokenizer", "encode", "window", "write")


class StepCounts(Frozen):
    ran: int = 0
    cached: int = 0


class Runner:
    """A subclass says where steps run. `parts` is how many parts the build expects, for showing progress."""

    def __init__(self, workers: int) -> None:
        self.workers = workers
        self.parts = 0
        self._outcomes: list[tuple[str, str, bool]] = []
        self._ran_before: set[str] = set()

    def submit(self, steps: Sequence[Step[R]]) -> list[Pending[tuple[R, bool]]]:
        """Start steps. Each gives its result, and whether it was cached."""
        raise NotImplementedError

    def started(self, step: Step[Any]) -> None:
        """For a subclass that shows progress."""

    def finished(self, step: Step[Any], cached: bool) -> None:
        self._outcomes.append((step.stage, key := step.key(), cached and key not in self._ran_before))

    def start(self, steps: Iterable[Step[R]]) -> list[Pending[R]]:
        def counted(step: Step[R], pending: Pending[tuple[R, bool]]) -> Pending[R]:
            def wait() -> R:
                result, cached = pending()
                self.finished(step, cached)
                return result

            return wait

        steps = list(steps)
        for step in steps:
            self.started(step)
        return list(map(counted, steps, self.submit(steps)))

    def each(self, items: Iterable[T], steps_of: Callable[[T], Iterable[Step[R]]]) -> Iterator[tuple[T, list[R]]]:
        """Every item in order, with the results of its steps. Items are drawn lazily, so chained stages overlap."""
        ahead: deque[tuple[T, list[Pending[R]]]] = deque()
        source = iter(items)
        while True:
            for item in source:
                ahead.append((item, self.start(steps_of(item))))
                if len(ahead) > 2 * self.workers:
                    break
            if not ahead:
                return
            item, pending = ahead.popleft()
            yield item, [wait() for wait in pending]

    def all(self, steps: Iterable[Step[R]]) -> list[R]:
        return [result for _, (result,) in self.each(steps, lambda step: [step])]

    def one(self, step: Step[R]) -> R:
        return self.start([step])[0]()

    def healing(self, attempt: Callable[[], T]) -> T:
        """Repeat a build that meets a damaged file, which by then has been removed, until it meets none."""
        met: Counter[str] = Counter()
        while True:
            try:
                return attempt()
            except DamagedError as error:
                met[str(error)] += 1
                if met[str(error)] > 2:
                    raise
                self.begin_again()

    def begin_again(self) -> None:
        """Count afresh. A step that this run has performed still counts as run when it is met again."""
        self._ran_before |= {key for _, key, cached in self._outcomes if not cached}
        self._outcomes.clear()

    def keys(self) -> list[str]:
        return sorted({key for _, key, _ in self._outcomes})

    def counts(self) -> dict[str, StepCounts]:
        """Twin steps, such as those of two equal files, count alike: which finds the other's result is a race."""
        ran = {key for _, key, cached in self._outcomes if not cached}
        tally = Counter((stage, key not in ran) for stage, key, _ in self._outcomes)
        stages = {*_ALWAYS_COUNTED, *(stage for stage, _ in tally)}
        return {
            stage: StepCounts(ran=tally[stage, False], cached=tally[stage, True]) for stage in STAGES if stage in stages
        }


class Replay(Generic[T]):
    """An iterator that can be gone through again. It is drawn on only as far as someone has asked."""

    def __init__(self, source: Iterator[T]) -> None:
        self._source = source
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
