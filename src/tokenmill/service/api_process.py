"""The process of a Prefect server that tokenmill starts: `python -m tokenmill.service.api_process SOCKET MODE`.

It serves on a listening socket that it inherits, and exits when its standard input closes. That happens however its
parent ends, SIGKILL included.
"""

import fcntl
import gc
import os
import socket
import sys
import threading
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from tokenmill.service import prefect_private

_LOST_EVENT_SECONDS = 15


def when_orphaned(end: Callable[[], object]) -> None:
    def watch() -> None:
        while os.read(0, 1024):
            pass
        end()

    threading.Thread(target=watch, daemon=True).start()


def _migrate_once(home: Path) -> None:
    """Two first starts would collide in the migrations, and a killed one would leave half a database."""
    stamp = home / "migrated"
    with (home / "migrated.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists():
            for leftover in home.glob("prefect.db*"):
                leftover.unlink()
        if not (home / "prefect.db").exists():
            stamp.unlink(missing_ok=True)
        if not stamp.exists() or stamp.read_text() != version("prefect"):
            prefect_private.migrate_database()
            stamp.write_text(version("prefect"))


def main(descriptor: str, mode: str) -> None:
    when_orphaned(lambda: os._exit(0))
    gc.disable()  # starting up makes a million lasting objects, and collecting them again and again costs seconds
    import uvicorn

    if os.environ.get("PREFECT_SERVER_DATABASE_MIGRATE_ON_START") == "false":
        _migrate_once(Path(os.environ["PREFECT_HOME"]))
    prefect_private.shorten_wait_for_lost_events(_LOST_EVENT_SECONDS)
    app = prefect_private.create_server_app(embedded=mode == "embedded")
    gc.freeze()
    gc.enable()
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on", timeout_keep_alive=30))
    server.run([socket.socket(fileno=int(descriptor))])


if __name__ == "__main__":
    main(*sys.argv[1:])
