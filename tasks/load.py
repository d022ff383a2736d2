"""The tasks `cut` and `load`: from a recipe's files to parts."""

from collections.abc import Sequence

from tokenmill.engine.runner import Runner
from tokenmill.engine.step_runner import StepRunner
from tokenmill.recipe.schema import Schema
from tokenmill.sources import expected_size
from tokenmill.stages.build import Build
from tokenmill.stages.cells import clashes
from tokenmill.stages.cut import find_inputs
from tokenmill.stages.divide import split_part_by
from tokenmill.stages.load import Ahead, load_input
from tokenmill.stages.parts import LoadedPart
from tokenmill.stages.rereading import KeepText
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
        size = sum(expected_size(piece.file) for piece in input.data.pieces if not piece.cut)
        ahead = _KeepAhead() if size > build.recipe.part_size else Ahead()
        loaded = list(load_input(run, input.data, build.schema, clashes(build), ahead))
        for number, part in enumerate(loaded):
            data = split_part_by(run, _with_text_kept(run, part) if len(loaded) > 1 else part, build.schema)
            parts.append(Part(data, build.store, Position(input.number, number, len(loaded), input.count)))
    return parts


def _with_text_kept(run: StepRunner, part: LoadedPart) -> LoadedPart:
    """Your tasks may take an input's parts apart and in any order, and each would stream it from its start."""
    unkept = {name: column for name, column in part.loaded.items() if not column.files}
    kept = {name: run.cached(KeepText(**part.about(), column=column)) for name, column in unkept.items()}
    return part.with_columns(kept).model_copy(update={"loaded": part.loaded | kept, "reread": None})


class _KeepAhead(Ahead):
    def work_on(self, run: StepRunner, part: LoadedPart, schema: Schema) -> None:
        _with_text_kept(run, part)
