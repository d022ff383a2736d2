"""Working on several items at once, with the results in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

from tokenmill.core.runtime import cores

T = TypeVar("T")
R = TypeVar("R")


def map_in_pool(pool: ThreadPoolExecutor, function: Callable[[T], R], items: Iterable[T], most: int) -> Iterator[R]:
    """Like `map`, with the `most` consecutive items in the pool at once. Calls have a copy of the caller's context.

    An error in taking an item is raised in that item's turn, so a reader that stops before it never meets it.
    """
    calls = deque[Future[R]]()

    def taken() -> Iterator[T]:
        try:
            yield from items
        except Exception as error:
            calls.append(failed := Future[R]())
            failed.set_exception(error)

    try:
        for item in taken():
            if len(calls) == most:
                yield calls.popleft().result()
            calls.append(pool.submit(copy_context().run, function, item))
        while calls:
            yield calls.popleft().result()
    finally:
        for call in calls:
            call.cancel()


def in_threads(function: Callable[[T], R], items: Iterable[T], threads: int | None = None) -> Iterator[R]:
    """Like `map`, on so many threads, or on one for each core. No call outlasts it."""
    if threads == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads or cores()) as pool:
        # Items that are given their number of threads are large, so none waits for one.
        yield from map_in_pool(pool, function, items, threads or 2 * cores())
