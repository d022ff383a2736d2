"""One Prefect task for each stage. The store decides what is cached, and a hit shows as `Cached`.

Prefect's own cache is off: it would call a result whose file is gone a hit.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.context import TaskRunContext
from prefect.states import Completed

from tokenmill.display import literal, shorten
from tokenmill.errors import TransientError
from tokenmill.steps.base import Step, perform
from tokenmill.steps.runner import STAGES
from tokenmill.store import Store
from tokenmill.tasks.faults import RETRY_DELAYS, RETRY_JITTER, worded

T = TypeVar("T")

CACHED = "Cached"

# A server stores task runs in the order that they end, so the last few stand for all.
_ended: deque[str] = deque(maxlen=50)


class Call:
    """A task's one argument. It is no model or dataclass, because Prefect would search those for futures."""

    def __init__(self, step: Step[Any], store: Store) -> None:
        self.step, self.store = step, store
        self.name = shorten(literal(f"{step.stage} {step.label}"), 200)


@contextmanager
def _task_body() -> Iterator[None]:
    try:
        with worded():
            yield
    finally:
        if context := TaskRunContext.get():
            _ended.append(str(context.task_run.id))


def take_ended() -> list[str]:
    """The ids of the task runs that ended last in this process, since the last call."""
    return list({_ended.popleft() for _ in range(len(_ended))})


def _perform(call: Call) -> State[Any]:
    with _task_body():
        result, cached = perform(call.step, call.store)
    return Completed(name=CACHED if cached else "Completed", data=result)


def _can_pass(task: object, run: object, state: State[Any]) -> bool:
    return isinstance(state.data, TransientError)


def _task(function: Callable[..., Any], name: str, run_name: str) -> Task[..., Any]:
    return Task(
        function,
        name=name,
        task_run_name=run_name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_DELAYS),
        retry_delay_seconds=list(RETRY_DELAYS),
        retry_jitter_factor=RETRY_JITTER,
        retry_condition_fn=_can_pass,
    )


def run_as_task(name: str, work: Callable[[], T]) -> T:
    """Do work that is never cached, such as publishing, as a task in the flow's own thread."""
    results: list[T] = []

    def body() -> None:
        with _task_body():
            results.append(work())

    _task(body, name, name)()
    return results[-1]


TASKS = {stage: _task(_perform, stage, "{call.name}") for stage in STAGES}
