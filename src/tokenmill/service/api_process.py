"""The process of a Prefect server that tokenmill starts: `python -m tokenmill.service.api_process SOCKET MODE`.

It serves on a listening socket that it inherits, and exits when its standard input closes. That happens however its
parent ends, SIGKILL included.
"""

import asyncio
import fcntl
import gc
import os
import socket
import sys
import threading
from collections.abc import Callable
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path


def when_orphaned(end: Callable[[], object]) -> None:
    def watch() -> None:
        while os.read(0, 1024):
            pass
        end()

    threading.Thread(target=watch, daemon=True).start()


def _migrate_once(home: Path) -> None:
    """Two first starts would collide in the migrations, and a killed one would leave half a database."""
    from prefect.server.database import provide_database_interface

    async def migrate() -> None:
        database = provide_database_interface()
        await database.create_db()
        await (await database.engine()).dispose()

    stamp = home / "migrated"
    with (home / "migrated.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists():
            for leftover in home.glob("prefect.db*"):
                leftover.unlink()
        if not (home / "prefect.db").exists():
            stamp.unlink(missing_ok=True)
        if not stamp.exists() or stamp.read_text() != version("prefect"):
            asyncio.run(migrate())
            stamp.write_text(version("prefect"))


def _shorten_the_wait_for_lost_events() -> None:
    """Automations hold a run's event back until they have seen the one before it, which a restarted server never will.

    Prefect has no setting for how long, and its 15 minutes would delay picking up a run that died with the server.
    """
    from prefect.server.events.ordering import memory

    vars(memory)["PRECEDING_EVENT_LOOKBACK"] = timedelta(seconds=15)


def main(descriptor: str, mode: str) -> None:
    when_orphaned(lambda: os._exit(0))
    gc.disable()  # starting up makes a million lasting objects, and collecting them again and again costs seconds
    import uvicorn
    from prefect.server.api.server import create_app

    if os.environ.get("PREFECT_SERVER_DATABASE_MIGRATE_ON_START") == "false":
        _migrate_once(Path(os.environ["PREFECT_HOME"]))
    _shorten_the_wait_for_lost_events()
    app = create_app(ephemeral=mode == "embedded")
    gc.freeze()
    gc.enable()
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on", timeout_keep_alive=30))
    server.run([socket.socket(fileno=int(descriptor))])


if __name__ == "__main__":
    main(*sys.argv[1:])
