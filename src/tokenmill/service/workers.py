"""Keeping Prefect workers alive, and ending them together with their runs."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

import psutil
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.settings import temporary_settings

from tokenmill.core.errors import TokenmillError
from tokenmill.service import states

_RESTART_SECONDS = 5
_STOP_SECONDS = 5
_LOOK_SECONDS = 5
_SETTINGS = {"PREFECT_WORKER_QUERY_SECONDS": "2"}


def _alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def end(processes: Sequence[psutil.Process], seconds: float) -> None:
    """Given a moment, a run records its crash, and is then picked up sooner."""
    try:
        for process in processes if seconds else ():
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        deadline = time.monotonic() + seconds
        while any(map(_alive, processes)) and time.monotonic() < deadline:
            time.sleep(0.1)
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def _end_with_runs(processes: Sequence[psutil.Process]) -> None:
    runs: set[str | None] = set()
    for process in processes:
        with suppress(psutil.Error):
            runs.add(process.environ().get("PREFECT__FLOW_RUN_ID"))
    end(processes, _STOP_SECONDS)
    _tell_server(lambda client: states.end_runs(client, [UUID(run) for run in runs if run]))


def _tell_server(work: Callable[[SyncPrefectClient], None]) -> None:
    """The server may be away for a while, which must not end a worker."""
    quick: dict[Any, Any] = {"client.max_retries": 1, "api.request_timeout": _STOP_SECONDS}
    with suppress(Exception), temporary_settings(quick), get_client(sync_client=True) as client:
        work(client)


@dataclass
class Worker:
    """A Prefect worker's process, kept alive. `limit` is how many runs it takes at once."""

    pool: str
    name: str
    limit: int
    environment: Mapping[str, str]
    _process: psutil.Popen | None = field(default=None, init=False)
    _started: float = field(default=-_RESTART_SECONDS, init=False)
    _seen: set[psutil.Process] = field(default_factory=set, init=False)

    def family(self) -> list[psutil.Process]:
        """Prefect gives each run a session of its own. So runs are remembered, to be found after their worker died."""
        if self._process and self._process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                self._seen |= {self._process, *self._process.children(recursive=True)}
        self._seen = set(filter(_alive, self._seen))
        return list(self._seen)

    def keep_running(self) -> None:
        """Start it, unless it is running."""
        family = self.family()
        if self._process and self._process.poll() is not None:
            print(f"The worker {self.name} has died, and is started again.", file=sys.stderr, flush=True)
            _end_with_runs(family)
            self._process.communicate()
            self._process = None
        if not self._process and time.monotonic() - self._started >= _RESTART_SECONDS:
            # A run has no business with the server's own settings, such as its database's password.
            inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_SERVER_")}
            self._started = time.monotonic()
            self._process = psutil.Popen(
                [sys.executable, "-P", "-m", "tokenmill.service.worker_process", self.pool, self.name, str(self.limit)],
                stdin=subprocess.PIPE,
                stdout=sys.stderr,
                env={**_SETTINGS, **inherited, **self.environment},
                start_new_session=True,
            )


def keep_working(workers: Sequence[Worker], fault: Callable[[], str | None] = lambda: None) -> None:
    """Until Ctrl-C or SIGTERM, or until `fault` names one."""
    looked = time.monotonic()
    try:
        while not (message := fault()):
            if time.monotonic() - looked > _LOOK_SECONDS:
                _tell_server(states.put_right)
                looked = time.monotonic()
            for worker in workers:
                worker.keep_running()
            time.sleep(0.5)
        raise TokenmillError(message)
    finally:
        _end_with_runs([process for worker in workers for process in worker.family()])
