"""Deciding which inputs or steps share a task.

A task costs the flow and its server some milliseconds, so only a build of a handful of parts has a task for each.
Others have a few groups, or some dozens. Their content decides where a group ends, so that one more input changes only
the group that it falls in.

A build's *width* is the number of tasks that it needs at once to keep its workers busy.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate, pairwise
from math import isqrt
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from tokenmill.core.boundaries import Cutter
from tokenmill.core.ragged import Array
from tokenmill.core.storage.folder import digest_of
from tokenmill.core.storage.store import DIGESTS, Store
from tokenmill.engine.group import Group, label_for
from tokenmill.engine.step import Step

T_co = TypeVar("T_co", covariant=True)

HANDFUL = 24
"""Up to so many parts, or steps of one kind, each has its own task. A build with more is *large*, unless it is wide."""
MAX_UNGROUPED_PARTS = 200
"""A build with more is large however wide it is."""
USUAL_GROUPS = 64
MAX_GROUPS = 256
MAX_TASKS = 2000
"""The aim for all of a build's tasks. It leaves room for chance, which makes some groups small."""

TASKS_PER_WORKER = 4
"""Of a stage. With fewer, workers that cannot share a group would be idle for long at its end."""


class Inputs(Protocol[T_co]):
    """What a build starts from: a sequence, possibly a very long one, of items that each give one part or several."""

    def __iter__(self) -> Iterator[T_co]: ...

    def slice(self, start: int, stop: int) -> Self: ...

    def weights(self) -> Array:
        """How many parts each item is expected to give."""

    def hashes(self) -> Array:
        """A uint64 for each item, which depends only on its content."""

    def file_names(self) -> Iterable[str]: ...

    def key(self) -> str:
        """A digest of all that there is to know about the items."""


def widest(width: int, store: Store) -> int:
    """The greatest width that the store's output has been built with, this one included.

    Other groups would have other steps in a shuffle. This way, `plan` and a run with fewer workers find those cached.
    """
    path = f"{DIGESTS}/width-{digest_of(str(store.output).encode())}"
    before = int(store.read_sealed(path) or 0)
    if width > before:
        store.write_sealed(path, str(width).encode())
    return max(width, before)


def most_groups(width: int) -> int:
    return max(USUAL_GROUPS, min(width, MAX_GROUPS))


def is_large(weights: Array, width: int) -> bool:
    """The weights may be twice the limit, since a compressed file often gives fewer parts than expected."""
    limit = min(max(HANDFUL, TASKS_PER_WORKER * width), MAX_UNGROUPED_PARTS)
    return len(weights) > limit or int(weights.sum()) > 2 * limit


def group_inputs(inputs: Inputs[Any], width: int, passes: int, max_parts: int) -> Iterator[Group[Any]]:
    """The groups of a build that gives each at most `passes` tasks. None should have more than `max_parts`."""
    weights = inputs.weights()
    if not is_large(weights, width):
        fanouts = np.ceil(weights * max(MAX_UNGROUPED_PARTS / weights.sum(), 1)).astype(np.int64).tolist()
        for number, fanout in enumerate(fanouts):
            yield replace(_group_of(inputs, number, number + 1), fanout=fanout)
        return
    # After an edit, a build looks up every group, and every part of one. The square root keeps both few.
    parts = int(weights.sum())
    size = max(min(isqrt(parts), parts // (2 * width)), parts // min(most_groups(width), MAX_TASKS // passes))
    # Groups average half of the limit. It is a power of two, which seldom changes as a corpus grows.
    limit = min(2 << size.bit_length(), max(max_parts, 2))
    counts = Cutter(limit).add(inputs.hashes(), weights)
    for start, stop in pairwise([0, *accumulate(counts), len(weights)]):
        group = _group_of(inputs, start, stop)
        # One input that cannot be cut may give more parts than a group should have.
        yield replace(group, fanout=max(2 * int(weights[start]) // limit, 1)) if group.count == 1 else group


def _group_of(inputs: Inputs[Any], start: int, stop: int) -> Group[Any]:
    some = inputs.slice(start, stop)
    first = next(iter(some))
    return Group(label_for(first.label, stop - start, "inputs"), stop - start, type(first), held=some)


def group_steps(steps: Iterable[Step[Any]], count: int, width: int, *, together: bool) -> Iterator[Group[Step[Any]]]:
    """The groups for about `count` steps of one kind. Among many, whether a step ends its group depends on its own key.

    Fewer are each in a group of their own, or else all `together`.
    """
    usual = 1 << (count // most_groups(width)).bit_length()
    some: list[Step[Any]] = []
    for step in steps:
        some.append(step)
        if count > MAX_UNGROUPED_PARTS:
            is_last = int(step.key(), 16) % usual == 0 or len(some) == 4 * usual
        else:
            is_last = not together or len(some) >= count
        if is_last:
            yield Group(label_for(some[0].label, len(some), "steps"), len(some), type(step), held=some)
            some = []
    if some:
        yield Group(label_for(some[0].label, len(some), "steps"), len(some), type(some[0]), held=some)
