"""The task `tokenizer`: all that turns cells into ids."""

from collections.abc import Iterable

from tokenmill.engine.group import Group
from tokenmill.engine.part import Part
from tokenmill.engine.results import Vocabulary
from tokenmill.stages.build import Build
from tokenmill.stages.vocabulary import fit_vocabulary
from tokenmill.tasks.caching import corpus_task

__all__ = ["tokenizer"]


@corpus_task
def tokenizer(build: Build, parts: Iterable[Part | Group]) -> Vocabulary:
    """Train, download or adopt the recipe's tokenizers, and number its labels. It takes all the parts.

    What the current release has pinned is kept, unless the build was opened with `refit`.
    """
    return fit_vocabulary(build, parts)
