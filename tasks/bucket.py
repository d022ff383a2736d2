"""The task `bucket`: order rows by length."""

from collections.abc import Sequence

from tokenmill.engine.runner import Runner
from tokenmill.stages.bucket import bucket_part
from tokenmill.stages.build import Build
from tokenmill.stages.parts import WindowedPart
from tokenmill.tasks.handles import Part
from tokenmill.tasks.stage_task import stage_task

__all__ = ["bucket"]


@stage_task
def bucket(run: Runner, build: Build, parts: Sequence[Part]) -> list[Part]:
    """Order the rows of some windowed parts by length, for the layout `buckets`. In any other, do nothing."""
    if (by := build.recipe.filled_layout.bucketed_by) is None:
        return list(parts)
    return [part.holding(bucket_part(run, part.after("window", WindowedPart), by)) for part in parts]
