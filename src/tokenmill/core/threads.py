"""Working on several items at once, on threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def map_in_threads(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Like `map`, with its results and errors in the same order. It works on `threads` consecutive items at most."""
    if threads == 1:
        yield from map(function, items)
        return
    calls = deque[Future[R]]()

    def taken() -> Iterator[T]:
        try:
            yield from items
        except Exception as error:
            calls.append(failed := Future[R]())
            failed.set_exception(error)

    with ThreadPoolExecutor(threads) as pool:
        for item in taken():
            if len(calls) == threads:
                yield calls.popleft().result()
            calls.append(pool.submit(copy_context().run, function, item))
        while calls:
            yield calls.popleft().result()
