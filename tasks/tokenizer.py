"""The task `tokenizer`: all that turns cells into ids."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tokenmill.engine.group import Collection
from tokenmill.engine.runner import Runner
from tokenmill.stages.build import Build
from tokenmill.stages.parts import LoadedPart
from tokenmill.stages.vocabulary import fit_vocabulary
from tokenmill.tasks.handles import Part, Vocabulary, whole_corpus
from tokenmill.tasks.stage_task import stage_task

__all__ = ["tokenizer"]


@stage_task
def tokenizer(run: Runner, build: Build, parts: Sequence[Part]) -> Vocabulary:
    """Train, download or adopt the recipe's tokenizers, and number its labels. It takes all the parts.

    What the current release has pinned is kept, unless the build was opened with `refit`.
    """

    def when_needed() -> Iterator[LoadedPart]:
        yield from (part.data for part in whole_corpus(parts, "Training a tokenizer or numbering labels"))

    if parts and all(part.division.tokenizers for part in parts):
        build = replace(build, division=parts[0].division)
    return Vocabulary(fit_vocabulary(run, build, Collection.of(when_needed(), build.store)))
