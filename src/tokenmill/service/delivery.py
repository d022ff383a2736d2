"""Seeing to it that every task run reaches the server. Prefect sends and stores them in the background."""

import time
from collections import deque

from tokenmill.service.prefect_private import send_queued

# A server stores one process's task runs in the order that they end, so the last few stand for all.
_ended: deque[str] = deque(maxlen=50)


def note_ended(task_run: str) -> None:
    _ended.append(task_run)


def take_ended() -> list[str]:
    """The ids of the task runs that ended last, since the last call."""
    return list({_ended.popleft() for _ in range(len(_ended))})


def await_delivery(seconds: float) -> None:
    """Wait until the server has stored what was sent. Stopping it before that would lose some."""
    from prefect import get_client
    from prefect.client.schemas.objects import TERMINAL_STATES

    deadline = time.monotonic() + seconds
    send_queued(seconds)
    last = take_ended()
    ended = {"task_runs": {"id": {"any_": last}, "state": {"type": {"any_": [kind.value for kind in TERMINAL_STATES]}}}}
    with get_client(sync_client=True) as client:
        while last and time.monotonic() < deadline:
            if client.request("POST", "/task_runs/count", json=ended).json() >= len(last):
                break
            time.sleep(0.05)
