"""Deciding which inputs or steps share a task.

A task costs the flow some milliseconds, so a large build has some dozens of groups, however many parts it has. Their
content decides where a group ends, so that one more input changes only the group that it falls in.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from tokenmill.core.boundaries import Cutter
from tokenmill.core.ragged import Array
from tokenmill.engine.group import Group, label_for
from tokenmill.engine.step import Step

T_co = TypeVar("T_co", covariant=True)

MAX_UNGROUPED_PARTS = 200
"""Up to so many parts, or steps of one kind, each has a task to itself. A build with more is *large*."""
USUAL_GROUPS = 64
MAX_GROUPS = 256
MAX_TASKS = 2000
"""The aim for all of a build's tasks. It leaves room for chance, which makes some groups small."""

_GROUPS_PER_WORKER = 4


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


def most_groups(workers: int) -> int:
    return max(USUAL_GROUPS, min(_GROUPS_PER_WORKER * workers, MAX_GROUPS))


def is_large(weights: Array) -> bool:
    """The weights may be twice the limit, since a compressed file often gives fewer parts than expected."""
    return len(weights) > MAX_UNGROUPED_PARTS or int(weights.sum()) > 2 * MAX_UNGROUPED_PARTS


def group_inputs(inputs: Inputs[Any], workers: int, passes: int, max_parts: int) -> Iterator[Group[Any]]:
    """The groups of a build that gives each at most `passes` tasks. None should have more than `max_parts`."""
    weights = inputs.weights()
    if not is_large(weights):
        fanouts = np.ceil(weights * max(MAX_UNGROUPED_PARTS / weights.sum(), 1)).astype(np.int64).tolist()
        for number, fanout in enumerate(fanouts):
            yield replace(_group_of(inputs, number, number + 1), fanout=fanout)
        return
    # Groups average half of the limit. It is a power of two, which seldom changes as a corpus grows.
    wanted = min(most_groups(workers), MAX_TASKS // passes)
    limit = min(2 << int(weights.sum() // wanted).bit_length(), max(max_parts, 2))
    counts = Cutter(limit).add(inputs.hashes(), weights)
    for start, stop in pairwise([0, *accumulate(counts), len(weights)]):
        group = _group_of(inputs, start, stop)
        # One input that cannot be cut may give more parts than a group should have.
        yield replace(group, fanout=max(2 * int(weights[start]) // limit, 1)) if group.count == 1 else group


def _group_of(inputs: Inputs[Any], start: int, stop: int) -> Group[Any]:
    some = inputs.slice(start, stop)
    first = next(iter(some))
    return Group(label_for(first.label, stop - start, "inputs"), stop - start, type(first), held=some)


def group_steps(steps: Iterable[Step[Any]], count: int, workers: int) -> Iterator[Group[Step[Any]]]:
    """The groups for about `count` steps of one kind. Whether a step ends its group depends on its own key."""
    usual = 1 << (count // most_groups(workers)).bit_length()
    some: list[Step[Any]] = []
    for step in steps:
        some.append(step)
        if count <= MAX_UNGROUPED_PARTS or int(step.key(), 16) % usual == 0 or len(some) == 4 * usual:
            yield Group(label_for(some[0].label, len(some), "steps"), len(some), type(step), held=some)
            some = []
    if some:
        yield Group(label_for(some[0].label, len(some), "steps"), len(some), type(some[0]), held=some)
