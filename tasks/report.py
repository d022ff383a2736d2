"""The task `report`: the page in the output folder, and the same sections as artifacts."""

from typing import Any

from prefect.context import TaskRunContext

from tokenmill.report.report import Report
from tokenmill.service.artifacts import create_artifact, link_to_summary
from tokenmill.service.run_log import tell
from tokenmill.stages.build import Build
from tokenmill.stages.publish import Release
from tokenmill.tasks.caching import corpus_task

__all__ = ["report"]


@corpus_task
def report(build: Build, release: Release) -> dict[str, Any]:
    """Write `report.html`, record the run's artifacts, and give its summary: what `run --json` prints."""
    made, output = Report.of(build, release), build.store.output
    made.save(output)
    if TaskRunContext.get():
        first, *others = made.sections
        summary = create_artifact(first, output, made.heading() + "\n\n")
        for section in others:
            create_artifact(section, output)
        link_to_summary(summary, output)
        tell("\n".join(made.summary.lines()))
    return made.summary.model_dump(mode="json")
