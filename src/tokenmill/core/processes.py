"""Work that holds the GIL, done in other processes: templates, users' functions, and trafilatura.

A task calls `in_process` from its own thread, and waits. Each call has a process to itself, so there are as many as
there are tasks at once, and one that dies fails no other call. They are kept for later calls, and end with this one,
together with any processes that they have started.

The usual pools will not do. multiprocessing's runs a user's script again, and cannot start in a Dask worker. It and
loky's both report leaked semaphores when their owner is killed.
"""

import gc
import os
import pickle
import socket
import struct
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from multiprocessing.connection import wait
from typing import Any, ParamSpec, TypeVar
from weakref import WeakSet

import cloudpickle
import numpy as np

from tokenmill.core.errors import TokenmillError
from tokenmill.core.threads import map_in_pool

P = ParamSpec("P")
T = TypeVar("T")
Pickled = list[memoryview]
"""A pickle, and then the contents of its arrays, which are not copied into it."""

_WATCH_SECONDS = 0.2
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_STDERR = 2
_SIZE = struct.calcsize("Q")
_SOCKET_BUFFER = 1 << 22
_CALLS_AHEAD = 2
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
"""A call keeps an object or more for each record, and collecting garbage would go through them again and again."""
_GUARD = "import os, signal; os.read(0, 1); os.killpg(0, signal.SIGKILL)"

_is_over: ContextVar[threading.Event | None] = ContextVar("is_over", default=None)
_allowed = ContextVar("allowed", default=1)


class ProcessDiedError(TokenmillError):
    """The error for a call whose process ended before it gave a result."""


@contextmanager
def ending_calls() -> Iterator[None]:
    """When this ends, so do the calls that were made within it, from any thread that has a copy of its context."""
    token = _is_over.set(over := threading.Event())
    try:
        yield
    finally:
        over.set()
        _is_over.reset(token)


@contextmanager
def allowing(processes: int) -> Iterator[None]:
    """Within this, `in_processes` may keep so many busy."""
    token = _allowed.set(processes)
    try:
        yield
    finally:
        _allowed.reset(token)


def _dumps(value: object) -> Pickled:
    buffers: list[pickle.PickleBuffer] = []
    content = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return [memoryview(content), *(buffer.raw() for buffer in buffers)]


def _loads(pickled: Pickled) -> Any:
    return pickle.loads(pickled[0], buffers=pickled[1:])


def _send(connection: socket.socket, pickled: Pickled) -> None:
    """The number of pieces, their sizes, and then each from where it lies in memory."""
    connection.sendall(struct.pack(f"{len(pickled) + 1}Q", len(pickled), *map(len, pickled)))
    for piece in filter(len, pickled):
        connection.sendall(piece)


def _receive(connection: socket.socket) -> Pickled:
    def read(size: int) -> memoryview:
        left = piece = np.empty(size, np.uint8).data
        while left:
            if not (count := connection.recv_into(left, 0, socket.MSG_WAITALL)):
                raise EOFError
            left = left[count:]
        return piece

    return [read(size) for size in read(_SIZE * read(_SIZE).cast("Q")[0]).cast("Q")]


class _Worker:
    """A process that answers calls. What it prints goes to stderr, since stdout may be a command's JSON.

    It is in the process group of a guard, which kills that group when its own stdin closes, as it does however this
    process ends. A thread of the worker could not: a call that is stuck may hold the GIL.
    """

    def __init__(self) -> None:
        self.guard = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _GUARD], stdin=subprocess.PIPE, bufsize=0, process_group=0
        )
        _workers.add(self)
        self.connection, theirs = socket.socketpair()
        for end in (self.connection, theirs):
            end.settimeout(None)  # a program may have set a default
            with suppress(OSError):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER)
        paths = [os.path.join(_working_folder(), path) for path in sys.path]
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=_STDERR,
                pass_fds=[theirs.fileno()],
                env=_ONE_THREAD | os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
                process_group=self.guard.pid,
            )

    def answer(self, call: Pickled) -> Pickled:
        try:
            _send(self.connection, call)
            while not wait([self.connection], _WATCH_SECONDS):
                _refuse_if_over()
                if self.process.poll() is not None:  # a process that it forked may keep the connection open
                    raise EOFError
            return _receive(self.connection)
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(5)  # for its own status
            self.end()
            raise ProcessDiedError(
                f"A worker process ended in the middle of its work, with status {self.process.returncode}: it crashed, "
                "was killed, or ran out of memory. If it was memory, lower part_size or the number of workers."
            ) from None
        except BaseException:
            self.end()
            raise

    def end(self) -> None:
        self.connection.close()
        self.guard.communicate()
        self.process.kill()  # it may have left the group
        self.process.wait()


_workers: WeakSet[_Worker] = WeakSet()
_idle: list[_Worker] = []


def _disown_workers() -> None:
    """A fork of this process must not keep them alive."""
    for worker in _workers:
        assert worker.guard.stdin is not None
        worker.guard.stdin.close()
    _idle.clear()


os.register_at_fork(after_in_child=_disown_workers)


def _refuse_if_over() -> None:
    if (over := _is_over.get()) and over.is_set():
        raise TokenmillError("This step was stopped, since its run has ended.")


def in_process(function: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
    """A function's result, or its exception. All three are pickled. It runs in a main thread, where signals work."""
    call = _dumps((_working_folder(), function, arguments, keywords))
    _refuse_if_over()
    worker = _take()
    answer = worker.answer(call)
    _idle.append(worker)
    result: T
    result, error = _loads(answer)
    if error is not None:
        raise error
    return result


def in_processes(function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
    """A function's result for each item, in order. Calls run side by side, and only a few items are taken ahead."""
    processes = _allowed.get()
    most = _CALLS_AHEAD * processes + 1
    yield from map_in_pool(_callers(processes), lambda item: in_process(function, item), items, most)


@cache
def _callers(processes: int) -> ThreadPoolExecutor:
    """All the tasks of a process share these threads, each of which waits for one process."""
    return ThreadPoolExecutor(processes, thread_name_prefix="processes")


def _working_folder() -> str:
    """A worker follows this process's, since the one that it was started in may have been deleted."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return os.sep


def _take() -> _Worker:
    with suppress(IndexError):
        while (worker := _idle.pop()).process.poll() is not None:
            worker.end()
        return worker
    return _Worker()


def _serve(connection: socket.socket) -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    with suppress(EOFError, OSError):
        while True:
            _send(connection, _answer(_receive(connection)))


def _answer(call: Pickled) -> Pickled:
    try:
        folder, function, arguments, keywords = _loads(call)
        os.chdir(folder)
        return _dumps((function(*arguments, **keywords), None))
    except Exception as error:
        trace = traceback.format_exc()
        if not isinstance(error, TokenmillError):
            error.add_note(f"In the worker process:\n{trace}")
        try:
            _loads(answer := _dumps((None, error)))
        except Exception:  # not every exception can be pickled, or made again from its arguments
            return _dumps((None, RuntimeError(trace)))
        return answer


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
