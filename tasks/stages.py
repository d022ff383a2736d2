"""One Prefect task for each stage. The store decides what is cached, and a hit shows as `Cached`.

Prefect's own cache is off: it would call a result whose file is gone a hit.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.context import TaskRunContext
from prefect.states import Completed

from tokenmill.display import literal, shorten
from tokenmill.engine.runner import STAGES
from tokenmill.engine.step import Step, perform
from tokenmill.errors import TransientError
from tokenmill.faults import RETRY_DELAYS, RETRY_JITTER, retried_already, worded
from tokenmill.runtime import gpu_device
from tokenmill.service.delivery import note_ended
from tokenmill.storage.store import Store

T = TypeVar("T")

CACHED = "Cached"


class Call:
    """A task's one argument. It is no model or dataclass, because Prefect would search those for futures."""

    def __init__(self, step: Step[Any], store: Store, gpu: bool) -> None:
        self.step, self.store, self.gpu = step, store, gpu
        self.name = shorten(literal(f"{step.stage} {step.label}"), 200)


@contextmanager
def _task_body() -> Iterator[None]:
    try:
        with worded():
            yield
    finally:
        if context := TaskRunContext.get():
            note_ended(str(context.task_run.id))


def _perform(call: Call) -> State[Any]:
    step = call.step.model_copy(update={"device": gpu_device()}) if call.gpu else call.step
    with _task_body():
        result, cached = perform(step, call.store)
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

    with retried_already():
        _task(body, name, name)()
    return results[-1]


TASKS = {stage: _task(_perform, stage, "{call.name}") for stage in STAGES}
