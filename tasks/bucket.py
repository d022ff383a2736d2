"""The task `bucket`: order rows by length."""

from collections.abc import Sequence

from tokenmill.engine.part import Part
from tokenmill.stages.bucket import bucket_part
from tokenmill.stages.build import Setup
from tokenmill.tasks.caching import stage_task

__all__ = ["bucket"]


@stage_task
def bucket(build: Setup, parts: Sequence[Part]) -> list[Part]:
    """Order the rows of some windowed parts by length, for the layout `buckets`. In any other, do nothing."""
    return [bucket_part(build, part) for part in parts]
