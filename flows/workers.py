"""Keeping Prefect workers alive, each in a process group of its own that holds its flow runs too."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from tokenmill.errors import TokenmillError

_RESTART_SECONDS = 5
_STOP_SECONDS = 5
_SETTINGS = {"PREFECT_WORKER_QUERY_SECONDS": "2"}


@dataclass
class Worker:
    """`limit` is how many runs it takes at once."""

    pool: str
    name: str
    limit: int
    environment: Mapping[str, str]
    process: subprocess.Popen[bytes] | None = field(default=None, init=False)
    started: float = field(default=-_RESTART_SECONDS, init=False)

    def tend(self) -> None:
        """Start it, unless it is running."""
        if self.process and self.process.poll() is not None:
            print(f"The worker {self.name} has died, and is started again.", file=sys.stderr, flush=True)
            self.kill()
        if not self.process and time.monotonic() - self.started >= _RESTART_SECONDS:
            # A run has no business with the server's own settings, such as its database's password.
            inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_SERVER_")}
            self.started = time.monotonic()
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tokenmill.flows.worker_process", self.pool, self.name, str(self.limit)],
                stdin=subprocess.PIPE,
                stdout=sys.stderr,
                env={**_SETTINGS, **inherited, **self.environment},
                start_new_session=True,
            )

    def signal(self, number: int) -> bool:
        """Whether any process was there to get it."""
        if self.process:
            self.process.poll()
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, number)
                return True
        return False

    def kill(self) -> None:
        if self.process:
            self.signal(signal.SIGKILL)
            self.process.communicate()
            self.process = None


def keep_working(workers: Sequence[Worker], fault: Callable[[], str | None] = lambda: None) -> None:
    """Until Ctrl-C or SIGTERM, or until `fault` names one."""
    try:
        while not (message := fault()):
            for worker in workers:
                worker.tend()
            time.sleep(0.5)
        raise TokenmillError(message)
    finally:
        try:
            for worker in workers:
                worker.signal(signal.SIGTERM)  # a run records its crash, and is picked up by the next worker
            deadline = time.monotonic() + _STOP_SECONDS
            while any(worker.signal(0) for worker in workers) and time.monotonic() < deadline:
                time.sleep(0.1)
        finally:
            for worker in workers:
                worker.kill()
