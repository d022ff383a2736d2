"""The threads that do one machine's work. A task hands them its group's items, and only waits.

So a few large groups keep all the threads busy to the end, and no more parts are in memory than there are threads.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import Self, TypeVar

T = TypeVar("T")
U = TypeVar("U")


class WithdrawnError(Exception):
    """A job was stopped between two of its items, because the build no longer needs it."""


class SharedThreads:
    """A pool of `count` threads, which all the tasks of a build share."""

    def __init__(self, count: int, pool: ThreadPoolExecutor | None = None) -> None:
        self.count = count
        self._pool = pool or ThreadPoolExecutor(count, "tokenmill")
        self._is_withdrawn = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """It does not wait: a task has waited for its own items, unless the build was interrupted."""
        self._pool.shutdown(wait=False)

    def withdraw(self) -> Self:
        """Start no more items for the jobs that have been given this object. Later ones get the one that it returns."""
        self._is_withdrawn = True
        return type(self)(self.count, self._pool)

    def map(self, function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
        """The function's results, in order. The items that are being worked on are always among `count` neighbours."""
        started = deque[Future[U]]()

        def unless_withdrawn(item: T) -> U:
            if self._is_withdrawn:
                raise WithdrawnError
            return function(item)

        try:
            for item in items:
                if len(started) == self.count:
                    yield started.popleft().result()
                if self._is_withdrawn:  # the pool may have been shut down
                    raise WithdrawnError
                started.append(self._pool.submit(copy_context().run, unless_withdrawn, item))
            while started:
                yield started.popleft().result()
        finally:
            wait([future for future in started if not future.cancel()])
