"""Web servers as a file system whose errors say what happened. fsspec's own calls every failure a missing file."""

import errno
from typing import Any

import aiohttp
from fsspec.implementations.http import HTTPFileSystem

from tokenmill.core.storage.faults import status_can_pass

LONGEST_SILENCE = 60.0
"""In seconds. A download may take any time, as long as bytes keep coming."""

_ERRNOS = {401: errno.EACCES, 403: errno.EACCES, 407: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}


async def _check_status(response: aiohttp.ClientResponse) -> None:
    if not response.ok:
        response.release()
        number = _ERRNOS.get(response.status, errno.EAGAIN if status_can_pass(response.status) else errno.EINVAL)
        raise OSError(number, f"the server answered {response.status} {response.reason}", str(response.url))


class WebFileSystem(HTTPFileSystem):  # type: ignore[misc]
    """The files of web servers, reached through the proxy that the environment names."""

    @classmethod
    def configured(cls) -> "WebFileSystem":
        timeout = aiohttp.ClientTimeout(total=None, sock_connect=LONGEST_SILENCE, sock_read=LONGEST_SILENCE)
        client = {"trust_env": True, "timeout": timeout, "raise_for_status": _check_status}
        return cls(client_kwargs=client, use_listings_cache=False)

    async def _info(self, url: str, **options: Any) -> Any:
        try:
            return await super()._info(url, **options)
        except FileNotFoundError as error:
            failure = error.__cause__ or error
        raise failure

    async def _exists(self, path: str, **options: Any) -> Any:
        return await super()._exists(path, **options | {"strict": True})
