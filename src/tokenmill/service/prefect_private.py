"""Every use of a name that Prefect does not document. pyproject.toml caps Prefect at the versions tested.

Each function imports what it needs when it is called. Where a name only saves time, tokenmill goes on without it.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from datetime import timedelta
from importlib import import_module
from typing import Any

_GONE = (ImportError, AttributeError)

_ORPHANED = "flow_run_id IS NOT NULL AND flow_run_id NOT IN (SELECT id FROM flow_run)"
TRIMMING = (
    "DELETE FROM task_run WHERE id IN (SELECT id FROM task_run ORDER BY created DESC LIMIT 500 OFFSET :task_runs)",
    """DELETE FROM flow_run WHERE id IN (
        SELECT id FROM flow_run WHERE state_type NOT IN ('SCHEDULED', 'PAUSED')
        ORDER BY updated DESC LIMIT 20 OFFSET :flow_runs)""",
    f"DELETE FROM log WHERE id IN (SELECT id FROM log WHERE {_ORPHANED} LIMIT 2000)",
    f"""DELETE FROM artifact WHERE id IN (
        SELECT id FROM artifact WHERE {_ORPHANED}
        AND id NOT IN (SELECT latest_id FROM artifact_collection) LIMIT 200)""",
)
"""SQL for a server's own tables, each to be repeated until it deletes nothing. Prefect trims by age alone."""

_NOT_KEPT = "NOT IN (SELECT value FROM json_each(:kept))"
ERASING = (
    f"DELETE FROM artifact WHERE key LIKE :start || '%' AND id {_NOT_KEPT}",
    f"DELETE FROM artifact_collection WHERE key LIKE :start || '%' AND latest_id {_NOT_KEPT}",
    "DELETE FROM events WHERE event LIKE 'prefect.artifact%' AND json_extract(payload, '$.key') LIKE :start || '%'",
)
"""SQL that removes the artifacts whose keys have a `start`, but for those `kept`, and the events that quote them."""
COUNTING_ARTIFACTS = "SELECT count(*) FROM artifact WHERE key LIKE :start || '%'"


def create_server_app(*, embedded: bool) -> Any:
    from prefect.server.api.server import create_app

    _put_first(("flows", "flow_runs", "task_runs", "logs", "artifacts", "events", "csrf_token", "admin"))
    return create_app(ephemeral=embedded)


def _put_first(routers: Sequence[str]) -> None:
    """FastAPI prepares each router when a request first passes it, so a run's requests should pass few."""
    with suppress(*_GONE):
        server = import_module("prefect.server.api.server")
        first = [import_module(f"prefect.server.api.{name}").router for name in routers]
        others = [router for router in server.API_ROUTERS if all(router is not one for one in first)]
        vars(server)["API_ROUTERS"] = (*first, *others)


def migrate_database() -> None:
    import asyncio

    from prefect.server.database import provide_database_interface

    async def migrate() -> None:
        database = provide_database_interface()
        await database.create_db()
        await (await database.engine()).dispose()

    asyncio.run(migrate())


def shorten_wait_for_lost_events(seconds: float) -> None:
    """Automations hold a run's event back until they have seen the one before it, which a restarted server never will.

    Prefect has no setting for how long, and its 15 minutes would delay picking up a run that died with the server.
    """
    with suppress(*_GONE):
        from prefect.server.events.ordering import memory

        vars(memory)["PRECEDING_EVENT_LOOKBACK"] = timedelta(seconds=seconds)


def store_task_runs_every(seconds: float) -> None:
    """A run that has its own server waits for the last. Prefect's setting is rounded down to whole seconds."""
    with suppress(*_GONE):
        recorder = import_module("prefect.server.services.task_run_recorder")
        consumer = recorder.consumer
        vars(recorder)["consumer"] = lambda **options: consumer(**options | {"flush_every": seconds})


def send_queued(seconds: float) -> None:
    """Send the events and log lines that this process has not sent yet."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (EventsWorker, APILogWorker):
        worker.drain_all(timeout=seconds)


_NAME_IN_FORM = re.compile(
    "(Awesome|Rustic|Small|Gorgeous|Fantastic|Sleek|Intelligent|Unbranded|Refined|Licensed|Generic|Practical|Ergonomic"
    "|Handcrafted|Tasty|Handmade|Incredible)-[A-Z][A-Za-z -]{1,5}"
)


def is_random_name(name: str) -> bool:
    """Whether the UI's form made a run's name up, as `Tasty-Otter`, or the server did, as `brave-otter`."""
    with suppress(*_GONE, KeyError):
        config = import_module("coolname.data").config
        words = {key: entry.get("words", ()) for key, entry in config.items()}
        first, _, rest = name.partition("-")
        is_animal = any(rest in words[key] for key in config["subj"]["lists"])
        if is_animal and any(first in words[key] for key in config["adj_any"]["lists"]):
            return True
    return _NAME_IN_FORM.fullmatch(name) is not None


def run_task(task: Any, **options: Any) -> Any:
    """Like calling the task, but it also takes the `dependencies` that a task runner does."""
    from prefect.task_engine import run_task_sync

    return run_task_sync(task, **options)


@dataclass(frozen=True)
class SharedContext:
    """The means to send a flow run's context to a worker, and to enter it there once for many tasks."""

    serialize: Callable[[], dict[str, Any]]
    _hydrated_context: Callable[[dict[str, Any]], AbstractContextManager[Any]]
    _client_context: Callable[[], AbstractContextManager[Any]]

    def enter(self, context: dict[str, Any], stack: ExitStack) -> None:
        stack.enter_context(self._hydrated_context(context))
        stack.enter_context(self._client_context())


def shared_context() -> SharedContext | None:
    try:
        from prefect.context import SyncClientContext, hydrated_context, serialize_context

        return SharedContext(serialize_context, hydrated_context, SyncClientContext.get_or_create)
    except _GONE:
        return None
