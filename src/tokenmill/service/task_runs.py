"""What all of tokenmill's Prefect tasks share. The store decides what is cached, and a hit shows as `Cached`.

Prefect's own cache is off: it would call a result whose file is gone a hit.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.context import TaskRunContext
from prefect.states import Completed

from tokenmill.core.display import literal, shorten
from tokenmill.core.errors import TransientError
from tokenmill.core.storage.faults import RETRY_DELAYS, RETRY_JITTER, as_user_error
from tokenmill.service.delivery import note_ended
from tokenmill.service.run_log import leave_out_ending

CACHED = "Cached"
"""The name of the state of a task run that had nothing to do."""


def task_options(name: str, subject: Callable[[dict[str, Any]], str]) -> dict[str, Any]:
    """The options of a task. Each of its runs is named after it, and after the `subject` of that run's parameters."""

    def run_name(parameters: dict[str, Any]) -> str:
        return shorten(literal(f"{name} {subject(parameters)}".strip()), 200)

    return {
        "name": name,
        "task_run_name": run_name,
        "cache_policy": NO_CACHE,
        "persist_result": False,
        "retries": len(RETRY_DELAYS),
        "retry_delay_seconds": list(RETRY_DELAYS),
        "retry_jitter_factor": RETRY_JITTER,
        "retry_condition_fn": _can_pass,
    }


def _can_pass(task: object, run: object, state: State[Any]) -> bool:
    return isinstance(state.data, TransientError)


@contextmanager
def task_body() -> Iterator[None]:
    """Words a task's faults for users, and keeps Prefect's line about its end out of the log."""
    try:
        with as_user_error():
            yield
    finally:
        if context := TaskRunContext.get():
            note_ended(str(context.task_run.id))
            leave_out_ending(str(context.task_run.id))


def completed(result: object, *, was_cached: bool) -> object:
    """What a task's function returns."""
    return Completed(name=CACHED, data=result) if was_cached and TaskRunContext.get() else result
