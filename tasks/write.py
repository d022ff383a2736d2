"""The task `write`: from plans to shards."""

from collections.abc import Sequence

from tokenmill.engine.runner import Runner
from tokenmill.stages.build import Build
from tokenmill.stages.parts import WindowedPart
from tokenmill.stages.write import write_part
from tokenmill.tasks.handles import Part
from tokenmill.tasks.stage_task import stage_task

__all__ = ["write"]


@stage_task
def write(run: Runner, build: Build, parts: Sequence[Part]) -> list[Part]:
    """Write the shards of some windowed parts, in each of the recipe's formats. Readers see none until `publish`."""
    return [part.holding(write_part(run, part.after("window", WindowedPart), build.schema)) for part in parts]
