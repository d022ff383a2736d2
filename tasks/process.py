"""The task `process`: the operators of a recipe's `clean`, `process` and `annotate`."""

from collections.abc import Iterable, Sequence

from tokenmill.engine.part import Part
from tokenmill.engine.runner import Runner
from tokenmill.errors import InputError
from tokenmill.operators.base import Operation
from tokenmill.steps.build import Setup
from tokenmill.tasks.caching import stage_task

__all__ = ["process"]


@stage_task
def process(build: Setup, parts: Sequence[Part], operations: Sequence[Operation] | None = None) -> list[Part]:
    """Apply the recipe's operators, which add columns and masks to parts, and rewrite their text.

    A recipe that removes duplicates needs all the parts in one call. Models run on the CPU of whoever runs the task.
    `operations` is for `prepare`, which makes a call for each.
    """
    for part in parts:
        if part.vocabulary or (part.applied and operations is None):
            raise InputError(f"{part.label} has been processed or encoded already. Call process once, before encode.")
    for operation in build.operations if operations is None else operations:
        parts = list(operation.apply(parts, build.performer))
    return list(parts)


def operate(run: Runner, build: Setup, parts: Iterable[Part], operation: Operation) -> Iterable[Part]:
    """Apply one operator: in a task for each part, or else with a task for each step that it asks for."""
    return run.each(process, build, parts, [operation]) if operation.operator.by_part else operation.apply(parts, run)
