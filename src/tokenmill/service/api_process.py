"""The process of a Prefect server that tokenmill starts: `python -m tokenmill.service.api_process SOCKET MODE`.

It serves on a listening socket that it inherits, and exits when its standard input closes. That happens however its
parent ends, SIGKILL included.
"""

import gc
import os
import shutil
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from tokenmill.service import prefect_private
from tokenmill.service.busy import retry_when_busy
from tokenmill.service.history import DATABASE_SETTINGS, THROWAWAY, UNUSABLE_HISTORY, History, UnusableHistory

_LOST_EVENT_SECONDS = 15
_STORING_SECONDS = 0.25


def when_orphaned(end: Callable[[], object]) -> None:
    def watch() -> None:
        while os.read(0, 1024):
            pass
        end()

    threading.Thread(target=watch, daemon=True).start()


def _app(mode: str) -> Any:
    prefect_private.shorten_wait_for_lost_events(_LOST_EVENT_SECONDS)
    if mode != "serve":
        prefect_private.store_task_runs_every(_STORING_SECONDS)
    return prefect_private.create_server_app(embedded=mode != "serve")


def _app_with_history(mode: str, history: History) -> Any:
    try:
        with ThreadPoolExecutor(1) as pool:
            checked = pool.submit(history.check)
            app = _app(mode)
            checked.result()
        history.prepare()
    except UnusableHistory as error:
        with suppress(OSError):
            print(f"\n{error}", flush=True)
        os._exit(UNUSABLE_HISTORY)
    threading.Thread(target=history.keep_trimmed, daemon=True).start()
    return app


def main(descriptor: str, mode: str) -> None:
    folder = Path(os.environ["PREFECT_HOME"])

    def end() -> None:
        if mode == THROWAWAY:
            shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)

    when_orphaned(end)
    gc.disable()  # starting up makes a million lasting objects, and collecting them again and again costs seconds
    import uvicorn

    is_ours = not any(name in os.environ for name in DATABASE_SETTINGS)
    app = retry_when_busy(_app_with_history(mode, History(folder)) if is_ours else _app(mode))
    gc.freeze()
    gc.enable()
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on", timeout_keep_alive=30))
    server.run([socket.socket(fileno=int(descriptor))])


if __name__ == "__main__":
    main(*sys.argv[1:])
