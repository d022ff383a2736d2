"""Leases: how `gc` knows that a build is running, and since when files may be needed.

A build holds a file in the output for as long as it runs, and one that fails leaves it there. On a disk it holds the
operating system's lock, which a kill releases. Object storage has no locks, so there it writes the file again every
minute.
"""

import fcntl
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from tokenmill.core.frozen import Frozen
from tokenmill.core.storage.faults import retry_transient
from tokenmill.core.storage.folder import Entry, Folder, LocalFolder
from tokenmill.releases.output import locked

RENEWAL_SECONDS = 60.0
LAPSE_SECONDS = 1800.0
"""A lease that has not been renewed for so long is that of a killed build. S3 lets clocks differ by half of it."""

_RUNNING = ".running"


class Lease(NamedTuple):
    """The file of one build. One that is not `held` is that of a build that did not finish."""

    path: str
    started: float
    held: bool


class _Content(Frozen):
    """What a lease holds in object storage."""

    version: int = 1
    started: float
    failed: bool = False


@contextmanager
def running(output: Folder) -> Iterator[None]:
    """Hold a lease for a whole build."""
    path = f"{_RUNNING}/{uuid.uuid4().hex}"
    with (_locking if isinstance(output, LocalFolder) else _renewing)(output, path):
        yield


@contextmanager
def _locking(output: Folder, name: str) -> Iterator[None]:
    path = Path(output.locate(name))
    with locked(output):
        path.parent.mkdir(exist_ok=True)
        lease = path.open("w")
        fcntl.flock(lease, fcntl.LOCK_EX)
    with lease:
        yield
        path.unlink(missing_ok=True)


@contextmanager
def _renewing(output: Folder, path: str) -> Iterator[None]:
    started, ended = time.time(), threading.Event()

    def write(failed: bool = False) -> None:
        output.write(path, [_Content(started=started, failed=failed).model_dump_json().encode()])

    def renew() -> None:
        while not ended.wait(RENEWAL_SECONDS):
            with suppress(Exception):  # the build meets an outage too, and knows what to do about it
                write()

    retry_transient(write)
    (renewing := threading.Thread(target=renew, name="lease", daemon=True)).start()
    finished = False
    try:
        yield
        finished = True
    finally:
        ended.set()
        with suppress(Exception):  # a lease that stays will lapse
            renewing.join()
            output.delete(path) if finished else write(failed=True)


def leases(output: Folder) -> Iterator[Lease]:
    """Call it under the lock."""
    for entry in output.walk(_RUNNING):
        with suppress(FileNotFoundError):  # its build has just finished
            yield (_local if isinstance(output, LocalFolder) else _remote)(output, entry)


def _local(output: Folder, entry: Entry) -> Lease:
    with open(output.locate(entry.path)) as lease:
        try:
            fcntl.flock(lease, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return Lease(entry.path, entry.modified, held=True)
    return Lease(entry.path, entry.modified, held=False)


def _remote(output: Folder, entry: Entry) -> Lease:
    try:
        content = _Content.model_validate_json(bytes(output.read(entry.path)))
    except ValidationError:  # one that came with a copy of a local output
        return Lease(entry.path, entry.modified, held=False)
    return Lease(entry.path, content.started, not content.failed and time.time() - entry.modified < LAPSE_SECONDS)
