"""prefect-dask's task runner, without the fifth of a second that it spends on every task.

That time goes on rebuilding the flow run's context on the worker: its settings, and two HTTP clients that each load
every root certificate. Here a worker builds the context once for each flow run, and its tasks share it as threads do.
A task can also be sent again, if it came to nothing for a reason that lay with its worker.
"""

import asyncio
import atexit
import contextvars
import threading
from collections.abc import Callable, Collection
from contextlib import ExitStack
from functools import cache, cached_property, lru_cache, partial
from typing import Any
from uuid import uuid4

import cloudpickle
import dask.base
from distributed import Client, get_worker
from prefect import Task
from prefect.client.schemas.objects import State
from prefect_dask.task_runners import DaskTaskRunner, PrefectDaskFuture

from tokenmill.core.errors import InputError, TransientError
from tokenmill.service.prefect_private import run_task, send_queued, shared_context
from tokenmill.service.preflight import Needs

# A killed run never says that it is over, so a worker forgets the oldest beyond this many.
_RUNS_REMEMBERED = 64

_contexts: dict[bytes, tuple[contextvars.Context, ExitStack]] = {}
_lock = threading.Lock()


class SentTask(PrefectDaskFuture[Any]):
    """The future of a task that can be sent again. Its `ending` is fetched once, since its worker may not last.

    That is the task's final state, or else the error that kept it from having one.
    """

    def __init__(self, send: Callable[[], PrefectDaskFuture[Any]]) -> None:
        self._send, self._annotations = send, dask.base.get_annotations().copy()
        self.attempts = 0
        self.send()

    def send(self, only_to: Collection[str] = ()) -> None:
        with dask.base.annotate(**self._annotations, **{"workers": list(only_to)} if only_to else {}):
            future = self._send()
        super().__init__(task_run_id=future.task_run_id, wrapped_future=future.wrapped_future)
        self.ending: State[Any] | Exception | None = None
        self.only_to = frozenset(only_to)
        self.attempts += 1

    def wait(self, timeout: float | None = None) -> None:
        if self.ending is None:
            try:
                self.ending = self.wrapped_future.result(timeout)
            except Exception as error:
                if not isinstance(error, TimeoutError) or self.wrapped_future.status == "error":
                    self.ending = error

    def result(self, timeout: float | None = None, raise_on_failure: bool = True) -> Any:
        self.wait(timeout)
        if not isinstance(self.ending, State):
            raise self.ending or TimeoutError()
        return self.ending.result(raise_on_failure=raise_on_failure)

    @property
    def mishap(self) -> Exception | None:
        """The error that ended it, if another worker might not have met that."""
        if not isinstance(self.ending, State):
            return self.ending
        error = self.ending.is_failed() and self.result(raise_on_failure=False)
        return error if isinstance(error, TransientError) else None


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
            return SentTask(partial(super().submit, task, parameters, wait_for, dependencies))
        client: Client = self.client
        run = uuid4()
        options = {"task_run_id": run, "parameters": parameters, "dependencies": dependencies}
        # Dask would look for keys of its own in a dict, and its scheduler would pickle the quotes again, wrongly.
        call = _Call(self._context, _pickled(task), cloudpickle.dumps(options))
        return SentTask(lambda: PrefectDaskFuture(run, client.submit(call.run, key=f"{task.name}-{uuid4().hex}")))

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


@atexit.register
def _forget_all() -> None:
    """Those of runs that failed. Left to the garbage collector, each would print tracebacks."""
    for context in list(_contexts):
        _forget(context)


async def _finish(context: bytes) -> None:
    await asyncio.to_thread(send_queued, 10)
    with _lock:
        _forget(context)
