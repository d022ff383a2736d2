"""The task `publish`: make what was built the current release, and tell whoever listens."""

from collections.abc import Sequence
from dataclasses import replace

from tokenmill.core.errors import InputError
from tokenmill.engine.group import Collection
from tokenmill.engine.runner import Runner
from tokenmill.service import finishing
from tokenmill.stages.build import Build
from tokenmill.stages.parts import WindowedPart
from tokenmill.stages.publish import Release
from tokenmill.stages.vocabulary import Vocabulary
from tokenmill.tasks.handles import Part, whole_corpus
from tokenmill.tasks.stage_task import stage_task

__all__ = ["publish"]


@stage_task
def publish(run: Runner, build: Build, parts: Sequence[Part]) -> Release:
    """Check the ledger of all the written parts, and make them the current release in one atomic act.

    A release that is new emits the event `tokenmill.release.published`, at least once. A build that fails the
    recipe's `checks` is reported on, and then refused.
    """
    ordered = whole_corpus(parts, "Publishing")
    written = [_written(build, part) for part in ordered]
    build = replace(build, division=ordered[0].division)
    return finishing.publish(run, build, Collection.of(written, build.store), _vocabulary_of(ordered))


def _written(build: Build, part: Part) -> WindowedPart:
    data = part.after("write", WindowedPart)
    if build.recipe.filled_layout.bucketed_by and not all(shard.ordered for shard in data.shards.values()):
        raise part.lacks("bucket")
    if any(shard.rows and not shard.written for shard in data.shards.values()):
        raise part.lacks("write")
    return data


def _vocabulary_of(parts: Sequence[Part]) -> Vocabulary:
    """The one that all the parts were encoded with."""
    first = parts[0]
    for part in parts:
        if part.vocabulary != first.vocabulary:
            raise InputError(f"{part.label} and {first.label} have different tokenizers. Encode all with one.")
    assert first.vocabulary is not None
    return first.vocabulary
