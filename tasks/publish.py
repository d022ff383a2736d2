"""Publish: make what was built the current release, and tell whoever listens."""

from collections.abc import Sequence

from prefect.events import emit_event

from tokenmill.manifest import Manifest
from tokenmill.releases.publish import publish
from tokenmill.steps.assemble import Built, assemble
from tokenmill.tasks.runner import dataset_key
from tokenmill.tasks.stages import run_as_task

RELEASE_EVENT = "tokenmill.release.published"


def publish_release(built: Built, steps: Sequence[str]) -> Manifest:
    job = built.job

    def work() -> Manifest:
        manifest = assemble(built)
        publish(manifest, steps, job.store)
        if job.previous is None or job.previous.release != manifest.release:
            resource = {
                "prefect.resource.id": f"tokenmill.dataset.{dataset_key(job.store.output)}",
                "prefect.resource.name": job.name,
            }
            emit_event(RELEASE_EVENT, resource, payload={"output": str(job.store.output), "release": manifest.release})
        return manifest

    return run_as_task("publish", work)
