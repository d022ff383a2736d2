"""The event that tells of a new release."""

import time
from collections.abc import Iterator
from datetime import timedelta

from prefect import get_client, runtime
from prefect.events import Event

from tokenmill.core.display import dataset_name
from tokenmill.core.storage.folder import Folder
from tokenmill.releases.announcement import Announcement, find_announcement
from tokenmill.service.artifacts import dataset_key
from tokenmill.service.connection import is_embedded

RELEASE_EVENT = "tokenmill.release.published"
NOT_STORED = "The server has not stored the release event, so the next run sends it again."

_STORING_SECONDS = 120
_POLL_SECONDS = 0.2


def announce(output: Folder, release: str) -> bool:
    """Send a release's event, unless that has been done. Says whether the server has stored it.

    Only then does it count as sent. A server answers at once, and keeps events in a queue that is lost if it stops.
    An embedded server has nobody listening, so there is nothing to send.
    """
    announcement = find_announcement(output, release)
    if not announcement or announcement.sent:
        return True
    if not is_embedded() and not _send(_event(output, announcement)):
        return False
    announcement.model_copy(update={"sent": True}).save(output)
    return True


def _send(event: Event) -> bool:
    """`emit_event` would only queue it, and never tell of a failure."""
    around = {"since": event.occurred - timedelta(days=1), "until": event.occurred + timedelta(days=1)}
    wanted = {"id": {"id": [str(event.id)]}, "occurred": {key: when.isoformat() for key, when in around.items()}}
    with get_client(sync_client=True) as client:

        def is_stored() -> bool:
            return bool(client.request("POST", "/events/filter", json={"filter": wanted}).json()["events"])

        if not is_stored():
            client.request("POST", "/events", json=[event.model_dump(mode="json")])
        deadline = time.monotonic() + _STORING_SECONDS
        while not (stored := is_stored()) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
    return stored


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
