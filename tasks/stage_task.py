"""How a stage becomes a Prefect task that a flow of one's own can call, submit, or run plainly with `.fn`."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar
from uuid import uuid4

from prefect import Task
from prefect.client.schemas.objects import State

from tokenmill.engine.runner import Runner
from tokenmill.service.task_runs import completed, task_body, task_options
from tokenmill.tasks.handles import Handle, Outcomes

P = ParamSpec("P")
T = TypeVar("T")


class StageTask(Task[P, T]):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Prefect would hand the caller the state `Cached` itself, in place of the result in it."""
        result = super().__call__(*args, **kwargs)
        return result.result() if isinstance(result, State) and not kwargs.get("return_state") else result

    def with_options(self, **options: Any) -> "StageTask[P, T]":
        changed: Any = super().with_options(**options)
        changed.__class__ = type(self)  # Prefect always makes a plain Task
        return changed  # type: ignore[no-any-return]


def stage_task(work: Callable[Concatenate[Runner, P], T]) -> StageTask[P, T]:
    """The task takes the function's arguments, of which the build is the first, apart from the runner.

    That is made here. It does all its work in the task's own thread, and knows of the steps that led to the arguments.
    """
    whole = inspect.signature(work)
    signature = whole.replace(parameters=list(whole.parameters.values())[1:])

    @wraps(work)
    def call(*args: Any, **kwargs: Any) -> Any:
        build, *arguments = signature.bind(*args, **kwargs).args
        outcomes = {call: some for handle in _handles_in(arguments) for call, some in handle.outcomes.items()}
        run = Runner(build.store, processes=build.runtime.processes, run_id=str(build.started))
        run.journal.add(outcome for some in outcomes.values() for outcome in some)
        earlier = len(run.journal.outcomes)
        with task_body():
            result = work(run, build, *arguments)  # type: ignore[call-arg]
        outcomes[uuid4().hex] = run.journal.outcomes[earlier:]
        return completed(_with_outcomes(result, outcomes), was_cached=run.found_all_cached)

    call.__signature__ = signature  # type: ignore[attr-defined]
    return StageTask(call, **task_options(work.__name__, _subject))


def _handles_in(values: Sequence[object]) -> Iterator[Handle]:
    for value in values:
        if isinstance(value, Handle):
            yield value
        elif isinstance(value, list | tuple):
            yield from _handles_in(value)


def _with_outcomes(result: object, outcomes: Outcomes) -> object:
    if isinstance(result, list):
        return [_with_outcomes(item, {} if position else outcomes) for position, item in enumerate(result)]
    return result.with_outcomes(outcomes) if isinstance(result, Handle) else result


def _subject(parameters: dict[str, Any]) -> str:
    """The part or the input that a run works on, if it is given just one."""
    items = parameters.get("parts") or parameters.get("inputs") or ()
    return str(items[0].label) if isinstance(items, list | tuple) and len(items) == 1 else ""
