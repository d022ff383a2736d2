"""What all of our flows share: they find or start a server when called, and can be handed a job made beforehand."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec

from prefect import Flow
from prefect.states import Failed

from tokenmill.display import literal
from tokenmill.errors import TokenmillError
from tokenmill.faults import patiently, worded
from tokenmill.service.connection import Connection
from tokenmill.service.watch import watched
from tokenmill.steps.job import Job

P = ParamSpec("P")

_ready: ContextVar[Job | None] = ContextVar("job", default=None)


class ServedFlow(Flow[..., dict[str, Any]]):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args = tuple(map(_plain, args))
        kwargs = {name: _plain(value) for name, value in kwargs.items()}
        if _ready.get():
            return super().__call__(*args, **kwargs)
        with Connection() as connection, connection.settings():
            return super().__call__(*args, **kwargs)


def _plain(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


@contextmanager
def handing_over(job: Job) -> Iterator[None]:
    """The command line makes its job while the server starts, and has connected by the time it calls a flow."""
    token = _ready.set(job)
    try:
        yield
    finally:
        _ready.reset(token)


def take_job(make: Callable[[], Job]) -> Job:
    return _ready.get() or patiently(make)


def reported(function: Callable[P, dict[str, Any]]) -> Callable[P, Any]:
    """For a flow's function: an error that is meant for users becomes the run's state, with no traceback."""

    @wraps(function)
    def reporting(*args: P.args, **kwargs: P.kwargs) -> Any:
        try:
            with watched(), worded():
                return function(*args, **kwargs)
        except TokenmillError as error:
            return Failed(message=literal(str(error)), data=error)

    return reporting
