"""The tasks `cut` and `load`: from a recipe's files to parts."""

from collections.abc import Sequence

from tokenmill.engine.part import Part
from tokenmill.stages.build import Build, Setup
from tokenmill.stages.cut import Input, cut_corpus
from tokenmill.stages.load import load_input
from tokenmill.tasks.caching import corpus_task, stage_task

__all__ = ["cut", "load"]


@corpus_task
def cut(build: Build) -> list[Input]:
    """Divide the sources into inputs of about `part_size`: large files are cut, and small ones grouped."""
    return cut_corpus(build)


@stage_task
def load(build: Setup, inputs: Sequence[Input]) -> list[Part]:
    """Read the records of some inputs into the store. Each gives one part, or several if it could not be cut."""
    return [part for input in inputs for part in load_input(build, input)]
