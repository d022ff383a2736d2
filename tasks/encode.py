"""The task `encode`: text becomes ids."""

from collections.abc import Sequence

from tokenmill.engine.part import Part
from tokenmill.engine.results import Vocabulary
from tokenmill.stages.build import Setup
from tokenmill.stages.encode import encode_part
from tokenmill.tasks.caching import stage_task

__all__ = ["encode"]


@stage_task
def encode(build: Setup, parts: Sequence[Part], vocabulary: Vocabulary) -> list[Part]:
    """Give some parts a column of ids for each text, and one of numbers for each other field."""
    return [encode_part(build, part, vocabulary) for part in parts]
