"""The tasks `cut` and `load`: from a recipe's files to parts."""

from collections.abc import Sequence

from tokenmill.engine.runner import Runner
from tokenmill.stages.build import Build
from tokenmill.stages.cells import clashes
from tokenmill.stages.cut import find_inputs
from tokenmill.stages.divide import split_part_by
from tokenmill.stages.load import load_input
from tokenmill.tasks.handles import Input, Part, Position
from tokenmill.tasks.stage_task import stage_task

__all__ = ["cut", "load"]


@stage_task
def cut(run: Runner, build: Build) -> list[Input]:
    """Divide the sources into inputs of about `part_size`: large files are cut, and small ones grouped."""
    inputs = list(find_inputs(run, build))
    return [Input(input, number, len(inputs)) for number, input in enumerate(inputs)]


@stage_task
def load(run: Runner, build: Build, inputs: Sequence[Input]) -> list[Part]:
    """Read the records of some inputs. Each gives one part, or several if it could not be cut."""
    parts = []
    for input in inputs:
        read = load_input(run, input.data, build.schema, clashes(build))
        loaded = [split_part_by(run, part, build.schema) for part in read]
        for number, part in enumerate(loaded):
            parts.append(Part(part, build.store, Position(input.number, number, len(loaded), input.count)))
    return parts
