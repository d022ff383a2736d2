"""The task `publish`: make what was built the current release, and tell whoever listens."""

from collections.abc import Sequence

from prefect.context import TaskRunContext
from prefect.events import emit_event

from tokenmill.display import dataset_name
from tokenmill.engine.part import Part
from tokenmill.service.artifacts import dataset_key
from tokenmill.steps.build import Build
from tokenmill.steps.publish import Release, publish_parts
from tokenmill.tasks.caching import corpus_task

__all__ = ["publish"]

RELEASE_EVENT = "tokenmill.release.published"


@corpus_task
def publish(build: Build, parts: Sequence[Part]) -> Release:
    """Check the ledger of all the written parts, and make them the current release in one atomic act.

    A release that is new emits the event `tokenmill.release.published`.
    """
    release, output, previous = publish_parts(build, parts), build.store.output, build.history.previous
    if TaskRunContext.get() and (previous is None or previous.release != release.manifest.release):
        resource = {
            "prefect.resource.id": f"tokenmill.dataset.{dataset_key(output)}",
            "prefect.resource.name": dataset_name(output),
        }
        emit_event(RELEASE_EVENT, resource, payload={"output": str(output), "release": release.manifest.release})
    return release
