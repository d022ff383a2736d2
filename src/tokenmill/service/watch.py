"""What a run attends to beside its work: that it is still wanted.

A deployed run also sees to it that it runs only once, and that no backlog builds up behind it.
"""

import contextvars
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import NoReturn

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.client.schemas.sorting import FlowRunSort
from prefect.context import FlowRunContext, SettingsContext, get_settings_context
from prefect.events import emit_event
from prefect.exceptions import ObjectNotFound, Pause
from prefect.states import Cancelled

from tokenmill.core.errors import TokenmillError
from tokenmill.service.automations import SILENCE_SECONDS
from tokenmill.service.prefect_private import send_queued
from tokenmill.service.states import end_earlier_tasks

EVERY_SECONDS = 5
_GIVEN_UP_ON = (StateType.CRASHED, StateType.SCHEDULED, StateType.PENDING, StateType.CANCELLED, StateType.PAUSED)


class UnwantedError(TokenmillError):
    def __str__(self) -> str:
        return "This run was cancelled or deleted on the server. Finished steps are kept for the next."


def _this_run() -> FlowRun | None:
    context = FlowRunContext.get()
    return context.flow_run if context else None


def is_deployed() -> bool:
    return bool((run := _this_run()) and run.deployment_id)


def stop_if_unwanted() -> None:
    """A server that cannot be asked stops nothing."""
    if run := _this_run():
        is_unwanted = False
        with suppress(Exception), _quick_client() as client:
            now = _as_stored(client, run)
            is_unwanted = now is None or now.state_type in (StateType.CANCELLING, StateType.CANCELLED)
        if is_unwanted:
            raise UnwantedError


@contextmanager
def _quick_client() -> Iterator[SyncPrefectClient]:
    """It makes one short try. `temporary_settings` would read all the settings again, which takes 0.1 s."""
    context = get_settings_context()
    usual = context.settings
    quick = {
        "api": usual.api.model_copy(update={"request_timeout": EVERY_SECONDS}),
        "client": usual.client.model_copy(update={"max_retries": 0}),
    }
    with (
        SettingsContext(profile=context.profile, settings=usual.model_copy(update=quick)),
        get_client(sync_client=True) as client,
    ):
        yield client


def _as_stored(client: SyncPrefectClient, run: FlowRun) -> FlowRun | None:
    """None if it has been deleted."""
    try:
        return client.read_flow_run(run.id)
    except ObjectNotFound:
        return None


@contextmanager
def watched() -> Iterator[None]:
    """After a signal, the watch goes on: Python would wait for the steps that are running before it exits."""
    if not (run := _this_run()) or not run.deployment_id:
        yield
        return
    over = threading.Event()
    threading.Thread(target=contextvars.copy_context().run, args=(_watch, run, over), daemon=True).start()
    try:
        yield
    except Pause:  # Prefect has noticed between two tasks
        _leave(run)
    except Exception:
        over.set()
        raise
    over.set()


def _watch(run: FlowRun, over: threading.Event) -> None:
    """The server starts a silent run again. So one that it has given up on, or that cannot reach it, ends itself.

    So does one that is deleted, or suspended, which Prefect would notice only between tasks.
    """
    confirmed, attempt = time.monotonic(), None
    with _quick_client() as client:
        while True:
            with suppress(Exception):
                if (now := _as_stored(client, run)) is None:
                    _leave(run)
                _skip_backlog(client, run, starting=attempt is None)
                if attempt is None and run.state:
                    end_earlier_tasks(client, run.id, run.state.timestamp)
                attempt = attempt or now.run_count
                superseded = now.run_count != attempt or now.state_type in _GIVEN_UP_ON
                confirmed = -SILENCE_SECONDS if superseded else time.monotonic()
            if time.monotonic() - confirmed >= SILENCE_SECONDS and not over.is_set():
                _leave(run)
            if over.wait(EVERY_SECONDS):
                return


def _leave(run: FlowRun) -> NoReturn:
    """End this process, in whatever step it is. Finished steps are in the store.

    A suspended run may have sent one more heartbeat. Unless some other event follows that, it counts as silent.
    """
    with suppress(Exception):
        emit_event("prefect.flow-run.process-ended", {"prefect.resource.id": f"prefect.flow-run.{run.id}"})
        send_queued(2)
    os._exit(0)  # any other status would be reported as a crash of whichever attempt has taken over


def _skip_backlog(client: SyncPrefectClient, run: FlowRun, *, starting: bool) -> None:
    """Cancel the scheduled runs that are overdue, but for the newest. A scheduled run that is starting does for all.

    Runs that someone asked for are left to wait their turn.
    """
    overdue = FlowRunFilter.model_validate(
        {
            "deployment_id": {"any_": [run.deployment_id]},
            "state": {"type": {"any_": [StateType.SCHEDULED]}},
            "expected_start_time": {"before_": datetime.now(UTC)},
        }
    )
    waiting = client.read_flow_runs(flow_run_filter=overdue, sort=FlowRunSort.EXPECTED_START_TIME_DESC)
    backlog = [other for other in waiting if other.auto_scheduled and not other.run_count]
    for other in backlog[0 if starting and run.auto_scheduled else 1 :]:
        client.set_flow_run_state(other.id, Cancelled(message="Skipped: another run builds the same data."))
