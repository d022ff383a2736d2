"""Work that holds the GIL, done in other processes: templates, and users' functions.

A task calls `in_process` from its own thread, and waits. Each call has a process to itself, so there are as many as
there are tasks at once, and one that dies fails no other call. They are kept for later calls, and end with this one.

The usual pools will not do. multiprocessing's runs a user's script again, and cannot start in a Dask worker. It and
loky's both report leaked semaphores when their owner is killed.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, ParamSpec, TypeVar

import cloudpickle

from tokenmill.core.errors import TokenmillError

P = ParamSpec("P")
T = TypeVar("T")

_WATCH_SECONDS = 0.5
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_STDERR = 2


class ProcessDiedError(TokenmillError):
    """The error for a call whose process ended before it gave a result."""


class _Worker:
    """A process that answers calls. What it prints goes to stderr, since stdout may be a command's JSON."""

    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", __name__, str(theirs.fileno()), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=_STDERR,
                pass_fds=[theirs.fileno()],
                env=_ONE_THREAD | os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            )

    def answer(self, call: bytes) -> bytes:
        try:
            self.connection.send_bytes(call)
            return self.connection.recv_bytes()
        except (EOFError, OSError):
            self.process.wait()
            raise ProcessDiedError(
                f"A worker process ended in the middle of its work, with status {self.process.returncode}: it crashed, "
                "was killed, or ran out of memory. If it was memory, lower part_size or the number of workers."
            ) from None
        except BaseException:
            self.process.kill()
            self.process.wait()
            raise


_idle: list[_Worker] = []
os.register_at_fork(after_in_child=_idle.clear)


def in_process(function: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
    """A function's result, or its exception. All three are pickled. It runs in a main thread, where signals work."""
    call = cloudpickle.dumps((function, arguments, keywords))
    worker = _take()
    answer = worker.answer(call)
    _idle.append(worker)
    result: T
    result, error = pickle.loads(answer)
    if error is not None:
        raise error
    return result


def _take() -> _Worker:
    with suppress(IndexError):
        while (worker := _idle.pop()).process.poll() is not None:
            pass
        return worker
    return _Worker()


def _serve(connection: Connection, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C reaches every process of a terminal
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    with suppress(EOFError, OSError):
        while True:
            connection.send_bytes(_answer(connection.recv_bytes()))


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_WATCH_SECONDS)
    os._exit(1)


def _answer(call: bytes) -> Any:
    try:
        function, arguments, keywords = pickle.loads(call)
        return cloudpickle.dumps((function(*arguments, **keywords), None))
    except Exception as error:
        trace = traceback.format_exc()
        if not isinstance(error, TokenmillError):
            error.add_note(f"In the worker process:\n{trace}")
        try:
            pickle.loads(answer := cloudpickle.dumps((None, error)))
        except Exception:  # not every exception can be pickled, or made again from its arguments
            return cloudpickle.dumps((None, RuntimeError(trace)))
        return answer


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
