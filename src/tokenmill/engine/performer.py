"""Performing steps through the store's cache. This is the one place where caching is done."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import cache, partial
from typing import Any, Generic, NamedTuple, Self, TypeAlias, TypeVar

from tokenmill.core.storage.store import Store
from tokenmill.engine.journal import Journal
from tokenmill.engine.step import R, Step

T = TypeVar("T")
U = TypeVar("U")

Pending: TypeAlias = Callable[[], T]
"""Waits for work that has been started, and gives its result."""


class Done(NamedTuple, Generic[T]):
    """A finished step. `made_by` has its task run, if it had one to itself, and else those that it came after."""

    result: T
    cached: bool
    made_by: frozenset[str]


class Performer:
    """Performs steps one at a time, in the calling thread, and keeps a journal of them. A Runner spreads them out."""

    workers = 1
    is_rehearsal = False
    processes = 1
    """How many processes the steps that it runs may share, for work that holds the GIL."""
    most_groups = 64
    """How many groups a large build has at most, unless they would be too large."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.journal = Journal()
        self.notes: list[str] = []
        """What the run's summary should say about where steps ran."""

    def with_new_journal(self) -> Self:
        twin = copy(self)
        twin.journal = Journal()
        return twin

    def in_place(self) -> "Performer":
        """A performer with the same journal, which starts no task."""
        return self

    def attempt(self, step: Step[R]) -> Done[R]:
        """Recall a step's result, or else run the step and remember it. The journal is not told."""
        if (result := step.recall(self.store)) is not None:
            return Done(result, True, step.after)
        result = step.run_by(self)
        step.remember(self.store, result)
        return Done(result, step.was_idle(result), step.after)

    def submit(self, steps: Sequence[Step[R]]) -> list[Pending[Done[R]]]:
        """Start steps of one kind, wherever this performer runs them."""
        return [partial(self.attempt, step) for step in steps]

    def start(self, steps: Sequence[Step[R]]) -> list[Pending[Done[R]]]:
        """Like `submit`, but a step enters the journal when it is first waited for."""

        def wait(step: Step[R], pending: Pending[Done[R]]) -> Done[R]:
            done = pending()
            self.journal.add(step.outcomes(done.result, done.cached))
            return done

        return [cache(partial(wait, *started)) for started in zip(steps, self.submit(steps), strict=True)]

    def one(self, step: Step[R]) -> Done[R]:
        return self.start([step])[0]()

    def perform(self, step: Step[R]) -> R:
        return self.one(step).result

    def all(self, steps: Iterable[Step[R]]) -> Iterator[Done[R]]:
        return self.ahead(steps, lambda step: self.start([step])[0])

    def ahead(self, items: Iterable[T], begin: Callable[[T], Pending[U]]) -> Iterator[U]:
        """Each item's result, in order, with a few begun ahead. Items are drawn lazily, so chained stages overlap."""
        begun: deque[Pending[U]] = deque()
        for item in items:
            begun.append(begin(item))
            if len(begun) > 2 * self.workers:
                yield begun.popleft()()
        while begun:
            yield begun.popleft()()


def made_by(finished: Iterable[Any]) -> frozenset[str]:
    """All the task runs behind some finished steps or products."""
    return frozenset[str]().union(*(one.made_by for one in finished))
