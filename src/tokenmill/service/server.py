"""Starting a Prefect server of our own: closed by a password, on loopback unless told otherwise, and never orphaned."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.storage.folder import home
from tokenmill.service import NO_TELEMETRY
from tokenmill.service.history import DATABASE_SETTINGS, THROWAWAY, UNUSABLE_HISTORY
from tokenmill.service.proxies import reach_directly

LOOPBACK = "127.0.0.1"
_STARTUP_SECONDS = 600

# Task runs reach a server as events, three for each. One transaction an event would cost more than the tasks do.
_BATCHED = {
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "300",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "300",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "1",
}
# An embedded server lasts for one run: it needs no blocks, and must not fire the automations of `serve`.
_EMBEDDED = {
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",  # or it imports every plug-in, and so Dask
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_ENABLED": "false",
}


def new_password() -> str:
    """In the form `user:password`, as Prefect's login asks for it."""
    return f"tokenmill:{secrets.token_urlsafe(18)}"


def private_home() -> Path:
    home().mkdir(mode=0o700, parents=True, exist_ok=True)
    return home()


class StartError(TokenmillError):
    """A server that did not start: what went wrong, and what to do about it."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause}. {remedy}")
        self.cause = cause


@dataclass
class Server:
    """A Prefect server's process, which this process has started."""

    process: subprocess.Popen[bytes]
    host: str
    port: int
    password: str
    log: Path
    mode: str

    @classmethod
    def embedded(cls) -> "Server":
        return cls.start(LOOPBACK, 0, new_password(), "embedded", _EMBEDDED)

    @classmethod
    def throwaway(cls) -> "Server":
        return cls.start(LOOPBACK, 0, new_password(), THROWAWAY, _EMBEDDED)

    @classmethod
    def start(cls, host: str, port: int, password: str, mode: str, settings: Mapping[str, str]) -> "Server":
        """Returns at once. The socket listens already, so no other program can take the port."""
        state = Path(tempfile.mkdtemp(prefix="tokenmill-")) if mode == THROWAWAY else private_home() / "prefect"
        state.mkdir(mode=0o700, exist_ok=True)
        try:
            listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except (OSError, OverflowError) as error:
            cause = str(getattr(error, "strerror", error)).partition(" (")[0]
            raise InputError(f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host.") from None
        port = listener.getsockname()[1]
        reach_directly(f"http://{_reachable(host)}:{port}")
        # An embedded server takes none of the user's settings, which are meant for their own server.
        inherited = {k: v for k, v in os.environ.items() if mode == "serve" or not k.startswith("PREFECT_")}
        environment = {
            **_BATCHED,
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": f"http://{_reachable(host)}:{port}",
            "PREFECT_SERVER_DATABASE_TIMEOUT": "60",
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(state / "ui"),  # the default is inside the installed package
            **inherited,
            **settings,
            "PREFECT_HOME": str(state),
            **NO_TELEMETRY,
            "PREFECT_SERVER_API_AUTH_STRING": password,
            "PREFECT_API_AUTH_STRING": password,
        }
        environment.pop("PREFECT_PROFILE", None)
        if not any(name in environment for name in DATABASE_SETTINGS):
            environment["PREFECT_SERVER_DATABASE_MIGRATE_ON_START"] = "false"  # the process does it, under a lock
        log = state / f"{mode}.log"
        log.write_bytes(b"")
        with listener, log.open("ab") as output:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tokenmill.service.api_process", str(listener.fileno()), mode],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=[listener.fileno()],
                cwd=state,
                env=environment,
                start_new_session=True,  # Ctrl-C must leave it time to record that the run ended
            )
        return cls(process, host, port, password, log, mode)

    @property
    def address(self) -> str:
        return f"http://{_reachable(self.host)}:{self.port}"

    @property
    def api_url(self) -> str:
        return f"{self.address}/api"

    def answers(self, seconds: float) -> bool:
        connection = HTTPConnection(_reachable(self.host).strip("[]"), self.port, timeout=seconds)
        try:
            connection.request("GET", "/api/health")
            return connection.getresponse().status == 200
        except OSError:
            return False
        finally:
            connection.close()

    def wait(self) -> None:
        deadline = time.monotonic() + _STARTUP_SECONDS
        while not self.answers(30):
            if self.process.poll() == UNUSABLE_HISTORY:
                # On a full disk, not even the reason could be written.
                reason = self.log.read_text(errors="replace").strip().rpartition("\n")[2] or "is on a full disk"
                raise StartError(
                    f"The history database {self.log.with_name('prefect.db')} {reason}",
                    "Mend that, or move the file aside: a new one starts without its runs, deployments and schedules.",
                )
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise StartError(f"Prefect's server did not start (its log is {self.log})", "The log says why.")
            time.sleep(0.05)

    def fault(self) -> str | None:
        return None if self.process.poll() is None else f"Prefect's server has died. Its log is {self.log}."

    def stop(self) -> None:
        self.process.kill()
        self.process.communicate()
        if self.mode == THROWAWAY:
            shutil.rmtree(self.log.parent, ignore_errors=True)


def _reachable(host: str) -> str:
    """The host as it stands in a URL that this machine can use."""
    return LOOPBACK if host in ("0.0.0.0", "") else "[::1]" if host == "::" else f"[{host}]" if ":" in host else host
