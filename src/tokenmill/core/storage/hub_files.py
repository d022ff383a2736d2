"""The files of a repository on the Hugging Face hub, for a source to read.

The hub allows 500 calls of its API in five minutes, and its own file system makes four for each file. Here a revision
is resolved to its commit once, one listing gives every size, and reading a file at that commit needs no call at all.
"""

import errno
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from email.utils import parsedate_to_datetime
from time import sleep, time
from typing import Any, Self
from urllib.parse import quote, unquote

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem
from huggingface_hub import constants, hf_hub_url
from huggingface_hub.utils import build_hf_headers, get_session  # type: ignore[attr-defined]

from tokenmill.core.errors import InputError
from tokenmill.core.storage.faults import Denied, status_can_pass
from tokenmill.core.storage.urls import redact

TIMEOUT = 60
_URL = re.compile(
    r"hf://(?:(?P<kind>dataset|space|model)s/|(?!(?:datasets|buckets)\b))(?P<name>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:convert/[\w.-]+|pr/\d+)|[^/]+))?(?:/|$)"
)
_MOST_WAITS = 5
_LONGEST_WAIT = 600


@dataclass(frozen=True)
class Repository:
    """A repository at one revision."""

    kind: str
    name: str
    revision: str

    @classmethod
    def at(cls, url: str) -> tuple[Self, str]:
        """The repository of a URL, and the path in it."""
        if not (found := _URL.match(url)):
            raise InputError(
                f"{redact(url)}: names no dataset. Write hf://datasets/OWNER/NAME, and then any path in it."
            )
        return cls(found["kind"] or "model", found["name"], unquote(found["revision"] or "main")), url[found.end() :]

    def url_of(self, path: str) -> str:
        return f"hf://{self.kind}s/{self.name}@{quote(self.revision, safe='')}/{path}"

    def at_its_commit(self) -> Self:
        return replace(self, revision=_request("GET", self._api("revision"), params={"expand": "sha"}).json()["sha"])

    def entry(self, path: str) -> dict[str, Any] | None:
        """What is at a path: its `type`, `path`, `size` and `oid`."""
        return next(iter(_request("POST", self._api("paths-info"), data={"paths": [path]}).json()), None)

    def entries(self, folder: str, *, recursive: bool) -> Iterator[dict[str, Any]]:
        """Those of a folder, a thousand to a call."""
        url = f"{self._api('tree')}/{quote(folder, safe='')}".rstrip("/") + f"?recursive={str(recursive).lower()}"
        while url:
            response = _request("GET", url)
            yield from response.json()
            url = response.links.get("next", {}).get("url")

    def _api(self, call: str) -> str:
        return f"{constants.ENDPOINT}/api/{self.kind}s/{self.name}/{call}/{quote(self.revision, safe='')}"


class HubFile(AbstractBufferedFile):  # type: ignore[misc]
    """A file whose size is known, read in ranges."""

    def __init__(self, url: str, size: int, **options: Any) -> None:
        repository, path = Repository.at(url)
        self._url = hf_hub_url(repository.name, path, repo_type=repository.kind, revision=repository.revision)
        super().__init__(AbstractFileSystem(), path, size=size, **options)

    def _fetch_range(self, start: int, end: int) -> bytes:
        if start >= (end := min(end, self.size)):
            return b""
        response = _request("GET", self._url, {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"})
        content: bytes = response.content
        return content if response.status_code == 206 else content[start:end]


def _request(method: str, url: str, headers: dict[str, str] | None = None, **options: Any) -> Any:
    """A refusal is an OSError with the hub's own reason. When the hub says how long to wait, that is done first."""
    headers = build_hf_headers() | (headers or {})
    for waits in range(_MOST_WAITS + 1):
        response = get_session().request(method, url, headers=headers, timeout=TIMEOUT, **options)
        if (status := response.status_code) < 400:
            return response
        if not status_can_pass(status) or waits == _MOST_WAITS or (seconds := _told_to_wait(response)) is None:
            break
        sleep(min(seconds, _LONGEST_WAIT))
    cause = f"the hub answered {status}: {_reason(response)}"
    if status_can_pass(status):
        raise OSError(errno.EAGAIN, cause)
    if response.headers.get("X-Error-Code") == "EntryNotFound":
        raise FileNotFoundError(errno.ENOENT, cause)
    remedy = (
        "Check the name and the revision. For a private or gated dataset, set HF_TOKEN to a token that may read it."
    )
    raise Denied(cause, remedy)


def _told_to_wait(response: Any) -> float | None:
    if (after := response.headers.get("Retry-After", "")).isdecimal():
        return float(after)
    with suppress(ValueError):
        return max(parsedate_to_datetime(after).timestamp() - time(), 0)
    reset = re.search(r"\br=0;\s*t=(\d+)", response.headers.get("RateLimit", ""))
    return int(reset[1]) + 1 if reset else None


def _reason(response: Any) -> str:
    reason = response.headers.get("X-Error-Message")
    with suppress(ValueError, KeyError, TypeError):
        reason = reason or response.json()["error"]
    return " ".join(str(reason or response.headers.get("X-Error-Code") or "no reason").split()).rstrip(".")
