"""What all of our flows share: they find or start a server when called, and keep secrets out of what it stores."""

from collections.abc import Callable
from contextlib import ExitStack
from copy import copy
from functools import partial, wraps
from typing import Any, ParamSpec

from prefect import Flow, runtime
from prefect.context import FlowRunContext
from prefect.exceptions import CancelledRun, ObjectNotFound
from prefect.states import Cancelled, Failed
from prefect.task_runners import ThreadPoolTaskRunner

from tokenmill.core.display import literal, shorten
from tokenmill.core.errors import TokenmillError
from tokenmill.core.storage.faults import as_user_error
from tokenmill.core.storage.urls import redact
from tokenmill.service.connection import Connection, is_connected, with_connection
from tokenmill.service.form import in_form_terms, plain, refuse_relative_folders, shown
from tokenmill.service.prefect_private import is_random_name
from tokenmill.service.watch import UnwantedError, is_deployed, watched

P = ParamSpec("P")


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
            if is_deployed() and not is_random_name(chosen := str(runtime.flow_run.name)):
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
        call = partial(Flow.__call__, called, *map(plain, args), **{key: plain(kwargs[key]) for key in kwargs})
        with ExitStack() as stack:
            if not is_connected() and not FlowRunContext.get():
                stack.enter_context(stack.enter_context(Connection()).settings())
            called.task_runner = with_connection(called.task_runner)
            try:
                return call()
            except (CancelledRun, ObjectNotFound) as error:  # from Prefect, when it records how the run ended
                if isinstance(error, ObjectNotFound) and "/flow_runs/" not in str(error.http_exc):
                    raise
                raise UnwantedError from None

    def with_options(self, **options: Any) -> "ServedFlow":
        changed: Any = super().with_options(**options)
        changed.__class__ = type(self)  # Prefect always makes a plain Flow
        changed._persists_calls = self._persists_calls or bool(options.keys() & {"persist_result", "result_storage"})
        return changed  # type: ignore[no-any-return]

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """What the server stores and shows. The run itself has the real values."""
        return {name: shown(value) for name, value in parameters.items()}


def reporting_errors(function: Callable[P, Any]) -> Callable[P, Any]:
    """For a flow's function: an error that is meant for users becomes the run's state, with no traceback."""

    @wraps(function)
    def reporting(*args: P.args, **kwargs: P.kwargs) -> Any:
        try:
            with watched(), as_user_error():
                if is_deployed():
                    refuse_relative_folders(runtime.flow_run.parameters)
                return function(*args, **kwargs)
        except UnwantedError as error:
            return Cancelled(message=str(error), data=error)
        except TokenmillError as error:
            return Failed(message=literal(in_form_terms(str(error))), data=error)

    return reporting
