"""prefect-dask's task runner, without the fifth of a second that it spends on every task.

That time goes on rebuilding the flow run's context on the worker: its settings, and two HTTP clients that each load
every root certificate. Here a worker builds the context once for each flow run, and its tasks share it as threads do.
"""

import asyncio
import contextvars
import threading
from contextlib import ExitStack
from functools import cached_property
from typing import Any
from uuid import UUID, uuid4

import cloudpickle
from distributed import Client
from prefect import Task
from prefect.context import SyncClientContext, hydrated_context, serialize_context
from prefect.task_engine import run_task_sync
from prefect_dask.task_runners import DaskTaskRunner, PrefectDaskFuture

from tokenmill.service.delivery import send_records
from tokenmill.tasks.stages import TASKS

# A killed run never says that it is over, so a worker forgets the oldest beyond this many.
_RUNS_REMEMBERED = 64

_contexts: dict[bytes, tuple[contextvars.Context, ExitStack]] = {}
_lock = threading.Lock()


class SharingRunner(DaskTaskRunner):
    @cached_property
    def _context(self) -> bytes:
        return bytes(cloudpickle.dumps(serialize_context()))

    def submit(self, task: Task[..., Any], parameters: dict[str, Any], *_: Any, **__: Any) -> Any:
        client: Client = self.client
        run = uuid4()
        future = client.submit(_run, self._context, task.name, run, parameters, key=f"{task.name}-{run.hex}")
        return PrefectDaskFuture[Any](wrapped_future=future, task_run_id=run)

    def finish(self) -> None:
        """Have the workers send their last task records, since they may be stopped as soon as the build is over."""
        self.client.run(_finish, self._context, on_error="ignore")


def _run(context: bytes, stage: str, run: UUID, parameters: dict[str, Any]) -> Any:
    with _lock:
        if context not in _contexts:
            if len(_contexts) == _RUNS_REMEMBERED:
                _forget(next(iter(_contexts)))
            entered, stack = contextvars.Context(), ExitStack()
            entered.run(stack.enter_context, hydrated_context(cloudpickle.loads(context)))
            entered.run(stack.enter_context, SyncClientContext.get_or_create())
            _contexts[context] = entered, stack
        shared = _contexts[context][0].copy()
    return shared.run(run_task_sync, TASKS[stage], task_run_id=run, parameters=parameters, return_type="state")


def _forget(context: bytes) -> None:
    if context in _contexts:
        entered, stack = _contexts.pop(context)
        entered.run(stack.close)


async def _finish(context: bytes) -> None:
    await asyncio.to_thread(send_records, 10)
    with _lock:
        _forget(context)
