"""The task `write`: from plans to shards."""

from collections.abc import Sequence

from tokenmill.engine.part import Part
from tokenmill.stages.build import Setup
from tokenmill.stages.write import write_part
from tokenmill.tasks.caching import stage_task

__all__ = ["write"]


@stage_task
def write(build: Setup, parts: Sequence[Part]) -> list[Part]:
    """Write the shards of some windowed parts, in each of the recipe's formats. Readers see none until `publish`."""
    return [write_part(build, part) for part in parts]
