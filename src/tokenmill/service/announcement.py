"""How a running `serve` makes itself known to the other commands on its machine."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager

from tokenmill.core.errors import InputError
from tokenmill.core.storage.folder import home
from tokenmill.service.server import new_password, private_home

_ANNOUNCEMENT = "serve.json"
_PASSWORD = "password"


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def serve_password() -> str:
    """The user's own, or else one that is made once and kept."""
    if given := os.environ.get("PREFECT_SERVER_API_AUTH_STRING"):
        return given
    with open(private_home() / _PASSWORD, "a+", opener=_private) as file:
        file.seek(0)
        if not (password := file.read().strip()):
            file.write((password := new_password()) + "\n")
    return password


class Announcement:
    """The locked file in which `serve` gives its address and password."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def make(self, api_url: str, password: str) -> None:
        os.write(self._descriptor, json.dumps({"version": 1, "api_url": api_url, "password": password}).encode())


@contextmanager
def announcing() -> Iterator[Announcement]:
    """The announcement counts only while its lock is held, so a killed `serve` leaves none."""
    with open(private_home() / _ANNOUNCEMENT, "ab", opener=_private) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"Another `tokenmill serve` is using {home()}. Stop it, or give this one another TOKENMILL_HOME."
            ) from None
        file.truncate(0)
        try:
            yield Announcement(file.fileno())
        finally:
            file.truncate(0)


def running_serve() -> tuple[str, str] | None:
    """The API address and password of this machine's `serve`, if one is up."""
    try:
        with open(home() / _ANNOUNCEMENT, "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                announced = json.load(file)
                return announced["api_url"], announced["password"]
    except (OSError, ValueError):
        pass
    return None
