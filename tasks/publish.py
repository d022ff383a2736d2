"""The task `publish`: make what was built the current release, and tell whoever listens."""

from collections.abc import Sequence

from prefect.context import TaskRunContext

from tokenmill import manifest
from tokenmill.engine.group import Group
from tokenmill.engine.part import Part
from tokenmill.service.events import announce
from tokenmill.steps.build import Build
from tokenmill.steps.publish import Release, publish_parts
from tokenmill.tasks.caching import corpus_task

__all__ = ["publish"]


@corpus_task
def publish(build: Build, parts: Sequence[Part | Group]) -> Release:
    """Check the ledger of all the written parts, and make them the current release in one atomic act.

    A release that is new emits the event `tokenmill.release.published`, at least once.
    """
    output, previous, has_server = build.store.output, build.history.previous, TaskRunContext.get() is not None
    if previous and has_server and output.size(manifest.NAME):
        announce(output, previous.release)  # its run may have died before it could
    release = publish_parts(build, parts)
    if has_server:
        announce(output, release.manifest.release)
    return release
