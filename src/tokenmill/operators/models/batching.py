"""Which rows go through a model together: rows of about one length, up to a number of tokens."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from tokenmill.core.ragged import Array, Texts

T = TypeVar("T")


def batch_size(lengths: Array, tokens: int, slack: int) -> int:
    """How many of these rows, the longest first, fit in `tokens` with at most `slack` of padding. At least one."""
    fitting = lengths[: max(tokens // int(lengths[0]), 1)]
    return int(np.searchsorted(np.cumsum(lengths[0] - fitting), slack, "right"))


def prepared(texts: Texts, size: int, prepare: Callable[[list[str]], T]) -> Iterator[tuple[Array, T]]:
    """Rows of about `size` bytes in all, the longest first, each time with what `prepare` made of their texts.

    A thread prepares the next rows while the caller works on these.
    """
    order = np.argsort(-texts.lengths, kind="stable")
    costs = texts.lengths[order] + 1
    groups = np.split(order, np.flatnonzero(np.diff((np.cumsum(costs) - costs) // size)) + 1)
    with ThreadPoolExecutor(1, "tokenize") as pool:
        futures = (pool.submit(lambda rows: prepare(texts.take(rows).strings()), rows) for rows in groups)
        ahead = next(futures)
        for rows in groups:
            this, ahead = ahead, next(futures, ahead)
            yield rows, this.result()
