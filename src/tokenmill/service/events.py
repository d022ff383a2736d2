"""The event that tells of a new release."""

from collections.abc import Iterator

from prefect import get_client, runtime
from prefect.events import Event

from tokenmill.core.display import dataset_name
from tokenmill.core.storage.folder import Folder
from tokenmill.releases.announcement import Announcement, find_announcement
from tokenmill.service.artifacts import dataset_key

RELEASE_EVENT = "tokenmill.release.published"


def announce(output: Folder, release: str) -> None:
    """Send a release's event, unless that has been done. It counts as sent only once the server has taken it."""
    announcement = find_announcement(output, release)
    if announcement and not announcement.sent:
        with get_client(sync_client=True) as client:  # emit_event only queues it, and never tells of a failure
            client.request("POST", "/events", json=[_event(output, announcement).model_dump(mode="json")])
        announcement.model_copy(update={"sent": True}).save(output)


def _event(output: Folder, announcement: Announcement) -> Event:
    return Event.model_validate(
        {
            "id": announcement.event,
            "event": RELEASE_EVENT,
            "resource": _resource(f"tokenmill.dataset.{dataset_key(output)}", dataset_name(output)),
            "related": list(_related()),
            "payload": {"output": str(output), "release": announcement.release},
        }
    )


def _related() -> Iterator[dict[str, str]]:
    """The run that sends it, so that the UI shows the event there, and an automation can match on it."""
    run, deployment = runtime.flow_run, runtime.deployment
    related = [("flow-run", run.id, run.name), ("deployment", deployment.id, deployment.name)]
    for role, id, name in [*related, *(("tag", tag, tag) for tag in run.tags)]:
        if id:
            yield _resource(f"prefect.{role}.{id}", str(name)) | {"prefect.resource.role": role}


def _resource(id: str, name: str) -> dict[str, str]:
    return {"prefect.resource.id": id, "prefect.resource.name": name}
