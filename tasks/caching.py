"""How stages and steps become Prefect tasks. The store decides what is cached, and a hit shows as `Cached`.

Prefect's own cache is off: it would call a result whose file is gone a hit.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar, cast

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.context import TaskRunContext
from prefect.states import Completed

from tokenmill.core.display import literal, shorten, some
from tokenmill.core.errors import TransientError
from tokenmill.core.faults import RETRY_DELAYS, RETRY_JITTER, as_user_error
from tokenmill.core.runtime import gpu_device
from tokenmill.core.storage.store import Store
from tokenmill.engine.performer import Performer
from tokenmill.engine.stage import Bundle, call_stage
from tokenmill.engine.step import Step
from tokenmill.service.delivery import note_ended
from tokenmill.service.executor import CACHED
from tokenmill.service.run_log import leave_out_ending

P = ParamSpec("P")
T = TypeVar("T")


class StageTask(Task[P, T]):
    """A stage as a Prefect task. `work` is its plain function, which runners without a server call."""

    @property
    def work(self) -> Callable[..., T]:
        return cast(Callable[..., T], inspect.unwrap(self.fn))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Prefect would hand the caller the state `Cached` itself, in place of the result in it."""
        result = super().__call__(*args, **kwargs)
        return result.result() if isinstance(result, State) and not kwargs.get("return_state") else result

    def with_options(self, **options: Any) -> "StageTask[P, T]":
        changed: Any = super().with_options(**options)
        changed.__class__ = type(self)  # Prefect always makes a plain Task
        return changed  # type: ignore[no-any-return]


def stage_task(work: Callable[P, T], *, name_parts: bool = True) -> StageTask[P, T]:
    """Make a task of a stage's function. It has the function's name, and so does the start of every run's."""
    signature = inspect.signature(work)

    @wraps(work)
    def run(*args: Any, **kwargs: Any) -> Any:
        build, *arguments = signature.bind(*args, **kwargs).args
        with _task_body():
            result, cached = call_stage(work, build, arguments)
        return _completed(result, cached)

    def run_name(parameters: dict[str, Any]) -> str:
        return _run_name(work.__name__, _subject(parameters) if name_parts else "")

    return StageTask(run, name=work.__name__, **_options(run_name))


def _subject(parameters: dict[str, Any]) -> str:
    """The group that a run of a stage works on, or its part or input if it is given just one."""
    items: Any = parameters.get("parts") or parameters.get("inputs") or ()
    if not isinstance(items, Bundle) and len(items) != 1:
        return ""
    label = str((items if isinstance(items, Bundle) else items[0]).label)
    names = [use.name for use in parameters.get("operations") or () if use.phase != "clean"]
    return f"{some(names, 1)} of {label}" if names else label


def corpus_task(work: Callable[P, T]) -> StageTask[P, T]:
    """`stage_task` for a stage that always takes the whole corpus, so that its runs are named after no part."""
    return stage_task(work, name_parts=False)


@cache
def step_task(stage: str) -> Task[..., Any]:
    """The task that performs one step of a stage whose steps are spread over the workers."""

    def run_name(parameters: dict[str, Any]) -> str:
        return _run_name(stage, parameters["step"].label)

    return Task(_perform, name=stage, **_options(run_name))


def _perform(step: Step[Any], store: Store, on_gpu: bool) -> Any:
    """Perform one step, unless the store has its result."""
    with _task_body():
        done = Performer(store).attempt(step.model_copy(update={"device": gpu_device()}) if on_gpu else step)
    return _completed(done.result, done.cached)


def _run_name(stage: str, subject: str) -> str:
    return shorten(literal(f"{stage} {subject}".strip()), 200)


def _completed(result: object, cached: bool) -> object:
    return Completed(name=CACHED, data=result) if cached and TaskRunContext.get() else result


@contextmanager
def _task_body() -> Iterator[None]:
    try:
        with as_user_error():
            yield
    finally:
        if context := TaskRunContext.get():
            note_ended(str(context.task_run.id))
            leave_out_ending(str(context.task_run.id))


def _can_pass(task: object, run: object, state: State[Any]) -> bool:
    return isinstance(state.data, TransientError)


def _options(run_name: Callable[[dict[str, Any]], str]) -> dict[str, Any]:
    return {
        "task_run_name": run_name,
        "cache_policy": NO_CACHE,
        "persist_result": False,
        "retries": len(RETRY_DELAYS),
        "retry_delay_seconds": list(RETRY_DELAYS),
        "retry_jitter_factor": RETRY_JITTER,
        "retry_condition_fn": _can_pass,
    }
