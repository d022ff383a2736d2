"""The task `window`: choose records, and plan rows."""

from collections.abc import Sequence

from tokenmill.engine.runner import Runner
from tokenmill.stages.build import Build
from tokenmill.stages.parts import EncodedPart
from tokenmill.stages.window import window_part
from tokenmill.tasks.handles import Part
from tokenmill.tasks.stage_task import stage_task

__all__ = ["window"]


@stage_task
def window(run: Runner, build: Build, parts: Sequence[Part]) -> list[Part]:
    """Drop the records that some encoded parts' masks name, divide the rest among the splits, and plan their rows."""
    for part in parts:
        if any(operation.recipe_key not in part.data.visits for operation in build.schema.operations):
            raise part.lacks("process")
    return [part.holding(window_part(run, part.after("encode", EncodedPart), build.schema)) for part in parts]
