"""What a worker on another machine checks about itself before a build gives it work."""

import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from tokenmill.core.errors import TokenmillError
from tokenmill.core.storage.faults import as_user_error
from tokenmill.core.storage.folder import Folder, filesystem
from tokenmill.core.storage.urls import redact
from tokenmill.service.proxies import reach_directly
from tokenmill.stages.libraries import difference

_SHARE = "Use a URL or a shared disk that has the same path there, and give it the same credentials."


@dataclass(frozen=True)
class Needs:
    """What a build needs of a worker. `folders` has, by role, a folder and a file that is in it."""

    folders: Mapping[str, tuple[Folder, str]]
    sources: Sequence[str]
    api: str
    libraries: Mapping[str, str]

    def obstacle(self) -> str | None:
        """Why this worker cannot take part, as the rest of a sentence about it."""
        if different := difference(self.libraries):
            return different
        try:
            with as_user_error():
                for role, (folder, probe) in self.folders.items():
                    if folder.size(probe) is None:
                        return f"cannot see the {role}, {folder}. {_SHARE}"
                for source in self.sources:
                    fs, path = filesystem(source)
                    if not fs.exists(path):
                        return f"cannot see the source {redact(source)}. {_SHARE}"
        except TokenmillError as error:
            return f"cannot see the store, the output or a source. {error}"
        reach_directly(self.api)
        url = urlsplit(self.api)
        try:
            socket.create_connection((url.hostname, url.port or (443 if url.scheme == "https" else 80)), 5).close()
        except OSError:
            return (
                f"cannot reach the Prefect server at {redact(self.api)}. "
                "Set PREFECT_API_URL to one that it can reach, such as that of `tokenmill serve --host`."
            )
        return None
