"""prefect-dask's task runner, without the fifth of a second that it spends on every task.

That time goes on rebuilding the flow run's context on the worker: its settings, and two HTTP clients that each load
every root certificate. Here a worker builds the context once for each flow run, and its tasks share it as threads do.
"""

import asyncio
import contextvars
import threading
from contextlib import ExitStack
from functools import cache, cached_property, lru_cache
from typing import Any
from uuid import uuid4

import cloudpickle
from distributed import Client, get_worker
from prefect import Task
from prefect_dask.task_runners import DaskTaskRunner, PrefectDaskFuture

from tokenmill.core.errors import InputError
from tokenmill.service.prefect_private import run_task, send_queued, shared_context
from tokenmill.service.preflight import Needs

# A killed run never says that it is over, so a worker forgets the oldest beyond this many.
_RUNS_REMEMBERED = 64

_contexts: dict[bytes, tuple[contextvars.Context, ExitStack]] = {}
_lock = threading.Lock()


class SharingRunner(DaskTaskRunner):
    """A Dask task runner whose workers enter a flow run's context once. Its tasks take no futures.

    A worker first sees whether it meets the run's `needs`, since one that has just joined can be given a task at once.
    """

    needs: Needs

    @cached_property
    def _context(self) -> bytes | None:
        """None with a Prefect whose context cannot be shared. Tasks then take prefect-dask's own way."""
        shared = shared_context()
        return bytes(cloudpickle.dumps((self.needs, shared.serialize()))) if shared else None

    def submit(
        self, task: Task[..., Any], parameters: dict[str, Any], wait_for: Any = None, dependencies: Any = None
    ) -> Any:
        if self._context is None or wait_for:
            return super().submit(task, parameters, wait_for, dependencies)
        client: Client = self.client
        run = uuid4()
        options = {"task_run_id": run, "parameters": parameters, "dependencies": dependencies}
        # Dask would look for keys of its own in a dict, and its scheduler would pickle the quotes again, wrongly.
        call = _Call(self._context, _pickled(task), cloudpickle.dumps(options))
        return PrefectDaskFuture[Any](
            wrapped_future=client.submit(call.run, key=f"{task.name}-{run.hex}"), task_run_id=run
        )

    def finish(self) -> None:
        """Have the workers send their last events, since they may be stopped as soon as the build is over."""
        self.client.run(_finish, self._context or b"", on_error="ignore")


_pickled = cache(cloudpickle.dumps)
_unpickled = lru_cache(maxsize=256)(cloudpickle.loads)


class _Call:
    """One task run, on its way to a worker."""

    def __init__(self, context: bytes, task: bytes, options: bytes) -> None:
        self._context, self._task, self._options = context, task, options

    def run(self) -> Any:
        context, options = _entered(self._context), cloudpickle.loads(self._options)
        return context.run(run_task, _unpickled(self._task), **options, return_type="state")


def _entered(context: bytes) -> contextvars.Context:
    with _lock:
        if context not in _contexts:
            if len(_contexts) == _RUNS_REMEMBERED:
                _forget(next(iter(_contexts)))
            needs, serialized = cloudpickle.loads(context)
            if obstacle := needs.obstacle():
                raise InputError(f"The Dask worker {get_worker().address} {obstacle}")
            entered, stack, shared = contextvars.Context(), ExitStack(), shared_context()
            assert shared is not None  # workers have the flow's version of Prefect
            entered.run(shared.enter, serialized, stack)
            _contexts[context] = entered, stack
        return _contexts[context][0].copy()


def _forget(context: bytes) -> None:
    if context in _contexts:
        entered, stack = _contexts.pop(context)
        entered.run(stack.close)


async def _finish(context: bytes) -> None:
    await asyncio.to_thread(send_queued, 10)
    with _lock:
        _forget(context)
