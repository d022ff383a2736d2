"""A release's `announcement.json`: what changed when it was made current, and whether its event has been sent.

It is written before the release becomes current. So a run that dies just after that leaves the event to the next run,
which sends it under the same id.
"""

from contextlib import suppress
from time import time as now
from uuid import UUID, uuid4

from pydantic import Field, ValidationError

from tokenmill.core.frozen import Frozen
from tokenmill.core.storage.folder import Folder
from tokenmill.shards.manifest import RELEASES

NAME = "announcement.json"


class Announcement(Frozen):
    version: int = 1
    release: str
    replaces: str | None
    changes: tuple[str, ...]
    event: UUID = Field(default_factory=uuid4)
    sent: bool = False
    time: float = Field(default_factory=now)
    """When a build made it current. A rollback keeps this, and what the release replaced then."""

    @property
    def path(self) -> str:
        return f"{RELEASES}/{self.release}/{NAME}"

    def save(self, output: Folder) -> None:
        output.write(self.path, [self.model_dump_json(indent=1).encode()])


def find_announcement(output: Folder, release: str) -> Announcement | None:
    """None for a release that an older version published."""
    with suppress(FileNotFoundError, ValidationError):
        return Announcement.model_validate_json(bytes(output.read(f"{RELEASES}/{release}/{NAME}")))
    return None
