"""The last two stages, with what they tell Prefect: a release's event, and a report's artifacts."""

from typing import Any

from prefect.context import TaskRunContext

from tokenmill.core.errors import InputError
from tokenmill.engine.group import Collection
from tokenmill.engine.runner import Runner
from tokenmill.report.report import Report
from tokenmill.service.artifacts import create_artifacts
from tokenmill.service.events import NOT_STORED, announce
from tokenmill.service.form import in_form_terms
from tokenmill.service.run_log import tell
from tokenmill.service.watch import stop_if_unwanted
from tokenmill.shards import manifest
from tokenmill.stages.build import Build
from tokenmill.stages.parts import WindowedPart
from tokenmill.stages.publish import Release, publish_parts
from tokenmill.stages.vocabulary import Vocabulary


def publish(run: Runner, build: Build, parts: Collection[WindowedPart], vocabulary: Vocabulary) -> Release:
    """Make the parts the current release, and announce it. A build that fails its `checks` is reported, and refused."""
    output, previous, has_server = build.store.output, build.history.previous, TaskRunContext.get() is not None
    if previous and has_server and output.size(manifest.NAME):
        announce(output, previous.release)  # its run may have died before it could
    stop_if_unwanted()
    release = publish_parts(run, build, parts, vocabulary)
    if release.is_refused:
        raise InputError(
            f"{output}: this build was not published: {'; '.join(release.failed_checks)}. "
            f"Read {report(build, release)['report']}. If it is as it should be, run again with --force: "
            "its steps are kept."
        )
    if has_server and not announce(output, release.manifest.release):
        tell(NOT_STORED)
    return release


def report(build: Build, release: Release) -> dict[str, Any]:
    """Write `report.html`, record the run's artifacts, and give its summary: what `run --json` prints."""
    made, output = Report.of(build, release), build.store.output
    made.save(output)
    if TaskRunContext.get():
        create_artifacts(made, output, in_form_terms)
        tell(in_form_terms("\n".join(made.summary.lines())))
    return made.summary.model_dump(mode="json")
