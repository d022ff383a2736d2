"""Operators that see the whole corpus, and hand out steps of their own: those that compare parts, and models."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tokenmill.engine.bundles import for_light_work, on_bundle
from tokenmill.engine.exchange import Findings
from tokenmill.engine.group import Contents, Group, all_groups, pack
from tokenmill.engine.part import Part
from tokenmill.engine.performer import Done, Pending, Performer
from tokenmill.operators.base import Operation, Operator


class CorpusOperator(Operator):
    """An operator whose work is in three turns: `apply` on each part, `start` on all, and `finish` on each."""

    by_part = False
    tasks_of_a_group = 3

    def apply(self, use: Operation, parts: Iterable[Part], steps: Performer) -> Iterator[Part]:
        return iter(parts)

    @abstractmethod
    def start(self, use: Operation, groups: Sequence[Group], steps: Performer) -> Sequence[Pending[Done[Findings]]]:
        """What it finds in each group."""

    @abstractmethod
    def finish(self, use: Operation, part: Part, found: Any, steps: Performer) -> Part:
        """The part, given its share of the findings."""


def start(use: Operation, groups: Sequence[Group], steps: Performer) -> Callable[[Iterable[Group]], Iterator[Group]]:
    """Start an operation. The function that it gives adds the results to the groups, which may have moved on."""
    assert isinstance(use.operator, CorpusOperator)
    pending = use.operator.start(use, groups, steps)
    performer = steps if use.operator.rewrites else for_light_work(steps, groups)

    def begin(item: tuple[Group, Pending[Done[Findings]]]) -> Pending[Group]:
        group, done = item[0], item[1]()
        bare = replace(group, copies=(), made_by=group.made_by | done.made_by)
        found = done.result.model_copy(update={"copies": None})
        (wait,) = performer.start([on_bundle("process", _finish, bare, use, found)])
        copies = (*group.copies, *filter(None, [done.result.copies]))
        return lambda: replace(group, contents=wait().result.value, copies=copies, made_by=wait().made_by)

    return lambda later: performer.ahead(zip(later, pending, strict=True), begin)


def apply_all(operations: Sequence[Operation], parts: Sequence[Part], steps: Performer) -> list[Part]:
    """Some operations on parts that are all held here. One that compares needs the whole corpus."""
    for use in operations:
        parts = list(use.apply(parts, steps))
        if parts and not use.operator.by_part:
            groups = all_groups(parts, use.key) if use.operator.compares else [Group.of([part]) for part in parts]
            parts = [part for group in start(use, groups, steps)(groups) for part in group.parts(steps.store)]
    return list(parts)


def _finish(steps: Performer, group: Group, use: Operation, found: Findings) -> Contents:
    operator = use.operator
    assert isinstance(operator, CorpusOperator)
    parts = (
        use.visited(part, operator.finish(use, part, share, steps) if use.covers(part) else part)
        for part, share in zip(group.parts(steps.store), found.by_part(len(group), steps.store), strict=True)
    )
    return pack(parts, steps.store if group.is_large else None)[0]
