"""The task `process`: the operators of a recipe's `clean`, `process` and `annotate`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from tokenmill.core.errors import InputError
from tokenmill.engine.group import Group
from tokenmill.engine.part import Part
from tokenmill.engine.performer import Performer
from tokenmill.engine.runner import Runner
from tokenmill.operators.base import Operation
from tokenmill.operators.corpus import apply_all, start
from tokenmill.stages.build import Setup
from tokenmill.tasks.caching import stage_task

__all__ = ["process"]


@stage_task
def process(build: Setup, parts: Sequence[Part], operations: Sequence[Operation] | None = None) -> list[Part]:
    """Apply the recipe's operators, which add columns and masks to parts, and rewrite their text.

    A recipe that removes duplicates needs all the parts in one call. Models run on the CPU of whoever runs the task.
    `operations` is for `prepare`, which has only their work on each part done here.
    """
    if operations is not None:
        return list(apply_each(operations, parts, build.performer))
    for part in parts:
        if part.vocabulary or part.applied:
            raise InputError(f"{part.label} has been processed or encoded already. Call process once, before encode.")
    return apply_all(build.operations, parts, build.performer)


def apply_each(operations: Sequence[Operation], parts: Iterable[Part], steps: Performer) -> Iterable[Part]:
    for use in operations:
        parts = use.apply(parts, steps)
    return parts


def operate(run: Runner, build: Setup, groups: Iterable[Group]) -> Iterable[Group]:
    """Apply `clean` and `process`. Operators share a task for each group, as far as the next that needs them all."""
    together: list[Operation] = []
    for use in build.processing:
        together.append(use)
        if not use.operator.by_part:
            every = list(_on_each(run, build, groups, together))
            groups, together = start(use, every, run)(every), []
    return _on_each(run, build, groups, together) if together else groups


def _on_each(run: Runner, build: Setup, groups: Iterable[Group], operations: list[Operation]) -> Iterator[Group]:
    """`clean` only points at what loading has found, so in a small build it is not worth tasks."""
    first = next(groups := iter(groups))
    if first.is_large or any(use.phase != "clean" and not use.operator.wants_gpu for use in operations):
        yield from run.each(process, build, chain([first], groups), operations)
        return
    for group in chain([first], groups):
        (changed,) = group.through(process.work, build.using(run.in_place()), [operations])
        yield replace(changed, made_by=group.made_by)
