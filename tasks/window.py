"""The task `window`: choose records, and plan rows."""

from collections.abc import Sequence

from tokenmill.engine.group import Collection
from tokenmill.engine.runner import Runner
from tokenmill.stages.build import Build
from tokenmill.stages.parts import EncodedPart
from tokenmill.stages.sizes import take
from tokenmill.stages.window import window_part
from tokenmill.tasks.handles import Part, whole_corpus
from tokenmill.tasks.stage_task import stage_task

__all__ = ["window"]


@stage_task
def window(run: Runner, build: Build, parts: Sequence[Part]) -> list[Part]:
    """Drop the records that some encoded parts' masks name, divide the rest among the splits, and plan their rows.

    A recipe with `take` needs all the parts in one call.
    """
    for part in parts:
        if any(operation.recipe_key not in part.data.visits for operation in build.schema.operations):
            raise part.lacks("process")
    if not parts:
        return []
    if any(source.take for source in build.recipe.sources):
        parts = whole_corpus(parts, "take")
    taken = take(run, build, Collection.of([part.after("encode", EncodedPart) for part in parts], build.store))
    return [part.holding(window_part(run, data, build.schema)) for part, data in zip(parts, taken, strict=True)]
