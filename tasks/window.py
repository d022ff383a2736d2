"""The task `window`: choose records, and plan rows."""

from collections.abc import Sequence

from tokenmill.engine.part import Part
from tokenmill.stages.build import Setup
from tokenmill.stages.window import window_part
from tokenmill.tasks.caching import stage_task

__all__ = ["window"]


@stage_task
def window(build: Setup, parts: Sequence[Part]) -> list[Part]:
    """Drop the records that some encoded parts' masks name, divide the rest among the splits, and plan their rows."""
    return [window_part(build, part) for part in parts]
