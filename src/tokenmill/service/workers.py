"""Keeping Prefect workers alive, and ending them together with their runs."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

from tokenmill.errors import TokenmillError

_RESTART_SECONDS = 5
_STOP_SECONDS = 5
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
            end(family, _STOP_SECONDS)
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
    try:
        while not (message := fault()):
            for worker in workers:
                worker.keep_running()
            time.sleep(0.5)
        raise TokenmillError(message)
    finally:
        end([process for worker in workers for process in worker.family()], _STOP_SECONDS)
