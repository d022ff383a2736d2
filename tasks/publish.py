"""The task `publish`: make what was built the current release, and tell whoever listens."""

from collections.abc import Sequence

from prefect.context import TaskRunContext

from tokenmill.core.errors import InputError
from tokenmill.engine.group import Group
from tokenmill.engine.part import Part
from tokenmill.service.events import announce
from tokenmill.shards import manifest
from tokenmill.stages.build import Build
from tokenmill.stages.publish import Release, publish_parts
from tokenmill.tasks.caching import corpus_task
from tokenmill.tasks.report import report

__all__ = ["publish"]


@corpus_task
def publish(build: Build, parts: Sequence[Part | Group]) -> Release:
    """Check the ledger of all the written parts, and make them the current release in one atomic act.

    A release that is new emits the event `tokenmill.release.published`, at least once. A build that fails the
    recipe's `checks` is reported on, and then refused.
    """
    output, previous, has_server = build.store.output, build.history.previous, TaskRunContext.get() is not None
    if previous and has_server and output.size(manifest.NAME):
        announce(output, previous.release)  # its run may have died before it could
    release = publish_parts(build, parts)
    if release.is_refused:
        raise InputError(
            f"{output}: this build was not published: {'; '.join(release.failed_checks)}. "
            f"Read {report.work(build, release)['report']}. If it is as it should be, run again with --force: "
            "its steps are kept."
        )
    if has_server:
        announce(output, release.manifest.release)
    return release
