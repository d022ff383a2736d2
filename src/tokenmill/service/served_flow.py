"""What all of our flows share: they find or start a server when called, and keep secrets out of what it stores."""

import os
import re
from collections.abc import Callable
from copy import copy
from functools import partial, wraps
from typing import Any, ParamSpec

from prefect import Flow, runtime
from prefect.context import FlowRunContext
from prefect.states import Failed
from prefect.task_runners import ThreadPoolTaskRunner
from pydantic import BaseModel

from tokenmill.core.display import literal, shorten
from tokenmill.core.errors import TokenmillError
from tokenmill.core.storage.faults import as_user_error
from tokenmill.core.storage.urls import redact
from tokenmill.service.connection import Connection, is_connected
from tokenmill.service.watch import watched

P = ParamSpec("P")

_MOST_SHOWN = 100
_RANDOM_NAME = re.compile(r"[a-z]+(-[a-z]+){1,2}")


class NoRunnerGiven(ThreadPoolTaskRunner[Any]):
    """The task runner of a flow whose user has given none. Such a flow makes its own, from `workers` and `cluster`."""


class ServedFlow(Flow[..., dict[str, Any]]):
    """A flow that needs no Prefect settings: called outside any other flow, it connects as the command line does."""

    _persists_calls = False
    """A caller is handed the result, so unless it asks, only a deployment's runs store theirs."""

    @classmethod
    def of(cls, function: Callable[..., Any], name: str, subject: Callable[..., str]) -> "ServedFlow":
        """`subject` takes a run's parameters, and gives what it works on. The run is named after that."""

        def run_name() -> str:
            if not _RANDOM_NAME.fullmatch(chosen := str(runtime.flow_run.name)):
                return chosen
            return shorten(literal(redact(subject(**runtime.flow_run.parameters))), 200)

        return cls(
            reporting_errors(function),
            name=name,
            flow_run_name=run_name,
            task_runner=NoRunnerGiven(),
            persist_result=True,  # for a parent flow that started it with run_deployment
            result_serializer="json",
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        called = copy(self)
        called.persist_result = self.persist_result and self._persists_calls
        call = partial(Flow.__call__, called, *map(_plain, args), **{key: _plain(kwargs[key]) for key in kwargs})
        if is_connected() or FlowRunContext.get():
            return call()
        with Connection() as connection, connection.settings():
            return call()

    def with_options(self, **options: Any) -> "ServedFlow":
        changed: Any = super().with_options(**options)
        changed.__class__ = type(self)  # Prefect always makes a plain Flow
        changed._persists_calls = self._persists_calls or bool(options.keys() & {"persist_result", "result_storage"})
        return changed  # type: ignore[no-any-return]

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """What the server stores and shows. The run itself has the real values."""
        return {name: _shown(value) for name, value in parameters.items()}


def _plain(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _shown(value: object) -> object:
    """Without credentials, and with long lists cut, since a server takes only 512 KiB of parameters."""
    match _plain(value):
        case str(text):
            return literal(redact(text), lines=True)
        case BaseModel() as model:
            return _shown(model.model_dump(mode="json"))
        case dict(keys):
            return {str(key): _shown(item) for key, item in keys.items()}
        case [*items]:
            more = [f"and {len(items) - _MOST_SHOWN:,} more"] if len(items) > _MOST_SHOWN else []
            return [*map(_shown, items[:_MOST_SHOWN]), *more]
        case None | bool() | int() | float():
            return value
    return f"<{type(value).__name__}>"


def reporting_errors(function: Callable[P, Any]) -> Callable[P, Any]:
    """For a flow's function: an error that is meant for users becomes the run's state, with no traceback."""

    @wraps(function)
    def reporting(*args: P.args, **kwargs: P.kwargs) -> Any:
        try:
            with watched(), as_user_error():
                return function(*args, **kwargs)
        except TokenmillError as error:
            return Failed(message=literal(str(error)), data=error)

    return reporting
