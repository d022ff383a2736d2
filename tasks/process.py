"""The task `process`: the operators of a recipe's `clean`, `process` and `annotate`."""

from collections.abc import Sequence

from tokenmill.core.errors import InputError
from tokenmill.engine.group import Collection
from tokenmill.engine.runner import Runner
from tokenmill.stages import process as stage
from tokenmill.stages.build import Build
from tokenmill.stages.divide import hold_out
from tokenmill.tasks.handles import Part, whole_corpus
from tokenmill.tasks.stage_task import stage_task

__all__ = ["process"]


@stage_task
def process(run: Runner, build: Build, parts: Sequence[Part]) -> list[Part]:
    """Apply the recipe's operators, which add columns and masks to parts, and rewrite their text.

    A recipe that removes duplicates, ranks, or has a sized split needs all the parts in one call. Models run on the CPU
    of whoever runs the task.
    """
    operations = build.schema.operations
    for part in parts:
        if part.vocabulary or part.data.visits:
            raise InputError(f"{part.label} has been processed or encoded already. Call process once, before encode.")
    if not parts:
        return []
    if spanning := [operation for operation in operations if operation.spans_parts]:  # as with any sized split
        parts = whole_corpus(parts, spanning[0].recipe_key)
    build, divided = hold_out(run, build, Collection.of([part.data for part in parts], build.store))
    processed = [part.holding(data) for part, data in zip(parts, stage.process(run, divided, operations), strict=True)]
    for part in processed:
        part.division = build.division
    return processed
