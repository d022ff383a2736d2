"""The task `report`: the page in the output folder, and the same sections as artifacts."""

from typing import Any

from tokenmill.engine.runner import Runner
from tokenmill.service import finishing
from tokenmill.stages.build import Build
from tokenmill.stages.publish import Release
from tokenmill.tasks.stage_task import stage_task

__all__ = ["report"]


@stage_task
def report(run: Runner, build: Build, release: Release) -> dict[str, Any]:
    """Write `report.html`, record the run's artifacts, and give its summary: what `run --json` prints."""
    return finishing.report(build, release)
