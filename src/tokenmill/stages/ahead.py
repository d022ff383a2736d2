"""Working ahead: the task that loads a part takes it as far as it can, while it has the text in memory.

Steps are pure and cached, so the later stages find these done, and count them as their own. A plain build thus never
writes its text, and its first shards are on their way to the disk while later parts are being encoded.
"""

from dataclasses import dataclass

from tokenmill.engine.dry_run import ScratchStore
from tokenmill.engine.masks import ALL_RECORDS
from tokenmill.engine.runner import Runner
from tokenmill.engine.step_runner import StepRunner
from tokenmill.recipe.schema import Schema
from tokenmill.stages.build import Build
from tokenmill.stages.divide import split_part_by
from tokenmill.stages.encode import Encode, encode_part, encode_steps
from tokenmill.stages.load import Ahead
from tokenmill.stages.parts import LoadedPart
from tokenmill.stages.process import process_part
from tokenmill.stages.vocabulary import Vocabulary, frame_fields
from tokenmill.stages.window import window_part
from tokenmill.stages.write import write_part


def work_ahead(run: Runner, build: Build) -> Ahead:
    """There is none unless the build has all its tokenizers already."""
    if build.tokenizers.keys() != build.recipe.tokenizers.keys() or isinstance(run.store, ScratchStore):
        return Ahead()
    return ToShards(frame_fields(run, build, build.tokenizers))


@dataclass(frozen=True)
class ToShards(Ahead):
    """Encodes a part that no operator will change. It writes its shards too, unless other parts have a say in them."""

    vocabulary: Vocabulary

    def work_on(self, run: StepRunner, part: LoadedPart, schema: Schema) -> None:
        uncounted = StepRunner(run.store, run.processes, run_id=run.run_id)
        if _parts_stand_alone(schema):
            cleaned = process_part(uncounted, split_part_by(uncounted, part, schema), schema.operations)
            encoded = encode_part(uncounted, cleaned, schema, self.vocabulary)
            write_part(uncounted, window_part(uncounted, encoded, schema), schema)
        elif not schema.has_operators_for(part.source):
            for _, step in encode_steps(schema, part, self.vocabulary, ALL_RECORDS):
                if step.stage == Encode.stage:
                    uncounted.cached(step)


def _parts_stand_alone(schema: Schema) -> bool:
    """Not with operators of the recipe's own, copies to find, sizes to fill or labels to number."""
    recipe = schema.recipe
    needs_corpus = recipe.sized_splits or schema.converters or any(source.take for source in recipe.sources)
    return not needs_corpus and all(operation.builtin and not operation.spans_parts for operation in schema.operations)
