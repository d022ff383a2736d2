"""Which Prefect server a run uses: the one that the user names, else a running `serve`, else an embedded one.

An embedded server takes seconds to start, so it is started first, and Prefect is imported only when it is needed.
"""

import os
import ssl
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from tokenmill.core.display import literal
from tokenmill.core.errors import TokenmillError
from tokenmill.core.storage.folder import home
from tokenmill.core.storage.urls import redact
from tokenmill.service.announcement import running_serve
from tokenmill.service.delivery import await_delivery, take_ended
from tokenmill.service.history import THROWAWAY
from tokenmill.service.proxies import reach_directly
from tokenmill.service.server import Server, StartError

_ANSWER_SECONDS = 10

_connected: "ContextVar[Connection | None]" = ContextVar("connected", default=None)


def is_connected() -> bool:
    """Whether this code runs within a connection's settings."""
    return _connected.get() is not None


def is_embedded() -> bool:
    """Whether this code's server lasts only for its run."""
    return (connection := _connected.get()) is not None and connection.is_embedded


def _configured_url() -> str | None:
    from prefect.settings import get_current_settings

    return get_current_settings().api.url


class Connection:
    """A run's way to a server. With `embed`, making one starts an embedded server if there is no other."""

    def __init__(self, *, embed: bool = True) -> None:
        named = _configured_url() if "prefect" in sys.modules else os.environ.get("PREFECT_API_URL")
        self._serve = running_serve()
        self._embedded: Server | None = None
        if embed and not named and not self._serve:
            try:
                self._embedded = Server.embedded()
            except OSError as error:
                self._embedded = _throwaway(f"The history cannot be kept in {home()} ({error.strerror})")

    @property
    def is_embedded(self) -> bool:
        return self._embedded is not None

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        if self._embedded:
            self._embedded.stop()
            self._embedded = None

    @contextmanager
    def settings(self, meanwhile: Iterable[Callable[[], object]] = ()) -> Iterator[None]:
        """Point Prefect at the server. `meanwhile` is work worth doing only while an embedded one is starting."""
        from prefect.settings import get_current_settings, temporary_settings

        url, password = _configured_url(), get_current_settings().api.auth_string
        updates: dict[Any, Any] = {"server.ephemeral.enabled": False}
        if url:
            self.__exit__()  # a profile names a server, which only Prefect could tell
            if not password and self._serve and _same_server(url, self._serve[0]):
                updates["api.auth_string"] = self._serve[1]
        elif self._embedded:
            for work in meanwhile:
                if not self._embedded.answers(0.005):
                    work()
            try:
                self._embedded.wait()
            except StartError as error:
                if self._embedded.mode == THROWAWAY:
                    raise
                self._embedded.stop()
                self._embedded = _throwaway(error.cause)
                self._embedded.wait()
            updates |= {"api.url": self._embedded.api_url, "api.auth_string": self._embedded.password}
            updates |= _one_certificate(self._embedded.log.parent)
        elif self._serve:
            updates |= {"api.url": self._serve[0], "api.auth_string": self._serve[1]}
        else:
            raise TokenmillError("There is no Prefect server to use. Set PREFECT_API_URL, or start `tokenmill serve`.")
        with temporary_settings(updates):
            reach_directly(str(_configured_url()))
            if not self._embedded:
                _check_server()
            else:
                take_ended()  # those of an earlier run, on another server
            token = _connected.set(self)
            try:
                yield
            finally:
                _connected.reset(token)
                if self._embedded:
                    await_delivery(1.5 if isinstance(sys.exception(), KeyboardInterrupt) else 30)


def _one_certificate(folder: Path) -> dict[str, str]:
    """Prefect's setting for a server that speaks plain HTTP, whose own folder this is.

    Each of a run's half a dozen clients would take 40 ms to load every root certificate. They insist on at least one.
    """
    path, end = folder / "one-root.pem", b"-----END CERTIFICATE-----"
    try:
        if not path.exists():
            roots, draft = Path(ssl.get_default_verify_paths().cafile or ""), path.with_suffix(f".{os.getpid()}")
            draft.write_bytes(roots.read_bytes().partition(end)[0] + end)
            draft.replace(path)
        ssl.create_default_context(cafile=path)
    except OSError:
        return {}
    return {"api.ssl_cert_file": str(path)}


def with_connection(runner: Any) -> Any:
    """A task runner whose task runs reach the server that this code is connected to.

    A process pool passes its tasks' events on from a thread that has none of our settings. Prefect would start a
    temporary server for that thread, with no password, and the flow run would show none of those tasks.
    """
    from prefect.context import SettingsContext
    from prefect.task_runners import ProcessPoolTaskRunner

    if not isinstance(runner, ProcessPoolTaskRunner) or not (context := SettingsContext.get()):
        return runner
    connected = runner.duplicate()
    connected.subprocess_message_processor_factories += (partial(_enter_settings, context.profile, context.settings),)
    return connected


def _enter_settings(profile: Any, settings: Any) -> Any:
    """The pool calls this in that thread, for a function to pass each message through. The settings last to its end."""
    from prefect.context import SettingsContext

    SettingsContext(profile=profile, settings=settings).__enter__()
    return lambda kind, message: (kind, message)


def _throwaway(cause: str) -> Server:
    """A build needs no history."""
    print(
        literal(f"tokenmill: {cause}. This run goes on with a throwaway database, so it leaves no history."),
        file=sys.stderr,
    )
    return Server.throwaway()


def _same_server(url: str, other: str) -> bool:
    first, second = (urlsplit(address.replace("//localhost", "//127.0.0.1")) for address in (url, other))
    return first.netloc == second.netloc


def _credentials_remedy(url: str) -> str:
    if "/accounts/" in url:  # as Prefect Cloud's addresses have, wherever it is hosted
        return "Set PREFECT_API_KEY to a key for this workspace, or run `prefect cloud login`"
    return "Set PREFECT_API_AUTH_STRING to its password"


def _check_server() -> None:
    from prefect import get_client
    from prefect.exceptions import PrefectHTTPStatusError
    from prefect.settings import temporary_settings

    url = redact(str(_configured_url()))
    quick: dict[Any, Any] = {"client.max_retries": 1, "api.request_timeout": _ANSWER_SECONDS}
    try:
        with temporary_settings(quick), get_client(sync_client=True) as client:
            client.read_flows(limit=1)
    except PrefectHTTPStatusError as error:
        status = error.response.status_code
        remedy = _credentials_remedy(url) if status in (401, 403) else "Check PREFECT_API_URL"
        raise TokenmillError(f"The Prefect server at {url} answers with status {status}. {remedy}.") from None
    except Exception as error:
        raise TokenmillError(
            f"Cannot reach the Prefect server at {url} ({redact(str(error)) or type(error).__name__}). "
            "Start it, or unset PREFECT_API_URL to use an embedded one."
        ) from None
