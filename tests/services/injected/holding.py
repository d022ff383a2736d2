"""A Dask worker's `--preload`. It holds the worker's first step of the class named in HOLD_AT, until SIGUSR1.

A worker that has lost its scheduler stays until that step has finished, as one does that was frozen in the meantime.
"""

import asyncio
import os
import signal
import threading
from functools import wraps

from tokenmill.engine.step_runner import StepRunner

_released, _held = threading.Event(), threading.Lock()
_cached = StepRunner.cached


@wraps(_cached)
def _cached_once_released(self, step):
    if type(step).__name__ != os.environ["HOLD_AT"] or _released.is_set():
        return _cached(self, step)
    with _held:
        print("A step is held.", flush=True)
        _released.wait()
        result = _cached(self, step)
        print("The held step has finished.", flush=True)
        return result


def dask_setup(worker):
    StepRunner.cached = _cached_once_released
    signal.signal(signal.SIGUSR1, lambda *_: _released.set())


async def dask_teardown(worker):
    while _held.locked():
        await asyncio.sleep(0.1)
