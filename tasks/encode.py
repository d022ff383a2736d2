"""The task `encode`: text becomes ids."""

from collections.abc import Sequence

from tokenmill.engine.runner import Runner
from tokenmill.stages.build import Build
from tokenmill.stages.encode import encode_part
from tokenmill.tasks.handles import Part, Vocabulary
from tokenmill.tasks.stage_task import stage_task

__all__ = ["encode"]


@stage_task
def encode(run: Runner, build: Build, parts: Sequence[Part], vocabulary: Vocabulary) -> list[Part]:
    """Give some parts a column of ids for each text, and one of numbers for each other field."""
    encoded = [part.holding(encode_part(run, part.data, build.schema, vocabulary.data)) for part in parts]
    for part in encoded:
        part.vocabulary = vocabulary.data
    return encoded
