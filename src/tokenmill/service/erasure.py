"""Erasing a dataset's artifacts, which quote its records.

Deleting one is not enough. A server also puts each artifact's content in an event, and SQLite keeps deleted rows in its
file. Only in this machine's own database can those be reached.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.actions import ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.client.schemas.sorting import ArtifactSort
from prefect.exceptions import ObjectNotFound

from tokenmill.core.errors import TokenmillError
from tokenmill.core.storage.folder import Folder, home
from tokenmill.service.artifacts import dataset_key
from tokenmill.service.history import History, UnusableHistory
from tokenmill.service.paging import every


def artifacts_of(output: Folder) -> list[UUID]:
    """Those on the server that this run uses, oldest first."""
    start = f"{dataset_key(output)}-"
    wanted = ArtifactFilter.model_validate({"key": {"like_": start}})
    with get_client(sync_client=True) as client:
        found = every(lambda at: client.read_artifacts(artifact_filter=wanted, sort=ArtifactSort.ID_DESC, offset=at))
    return [one.id for one in sorted(found, key=lambda one: str(one.created)) if str(one.key).startswith(start)]


def delete_artifacts(artifacts: Collection[UUID]) -> None:
    """Each is emptied first, or the event that tells of its deletion would have its content once more."""
    with get_client(sync_client=True) as client:
        for artifact in artifacts:
            with suppress(ObjectNotFound):
                client.update_artifact(artifact, ArtifactUpdate(data=""))
                client.delete_artifact(artifact)


def erase_from_history(
    output: Folder, kept: Collection[UUID], is_in: Callable[[bytes], bool]
) -> tuple[bool, list[str]]:
    """Erase all the dataset's other artifacts from this machine's database, whichever server the run uses.

    It gives whether that database has the `kept` ones, and so is that server's; and its files that still have the text.
    """
    history = History(home() / "prefect")
    if not history.path.exists():
        return False, []
    try:
        is_the_servers = history.erase_artifacts(f"{dataset_key(output)}-", list(map(str, kept)))
    except UnusableHistory as error:
        raise TokenmillError(
            f"The history database {history.path} {error}, so it may still quote the records. "
            "All else is done: mend that, and run forget again."
        ) from None
    files = (history.path, history.path.with_name(f"{history.path.name}-wal"))
    return is_the_servers, [str(file) for file in files if file.exists() and is_in(file.read_bytes())]
