"""Running a build whose result is one file, as the commands that stand in for older programs do."""

from collections.abc import Callable, Mapping
from typing import Any

from tokenmill.compat.staging import tidy
from tokenmill.engine.runner import Runner
from tokenmill.recipe.changes import STAGES
from tokenmill.stages.build import Build
from tokenmill.tasks.runner import prefect_runner


def make_file(build: Build, pipeline: Callable[[Runner], Mapping[str, Any]]) -> dict[str, Any]:
    """The pipeline's counts, with those of its steps. What the store no longer needs is removed."""
    with prefect_runner(build) as run:
        counts = run.rebuild_damaged(lambda: pipeline(run))
    tidy(build, run.journal.keys())
    tallies = run.journal.counts(STAGES).items()
    return {**counts, "steps": {stage: tally.model_dump() for stage, tally in tallies if tally.ran or tally.cached}}
