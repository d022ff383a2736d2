"""The commands of a standing service: serve, deploy and worker."""

import os
import signal
import socket
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from prefect.settings import get_current_settings, temporary_settings

from tokenmill.core.display import literal
from tokenmill.core.errors import InputError, require
from tokenmill.core.runtime import Runtime
from tokenmill.core.storage.urls import resolve
from tokenmill.flows.annotating import annotate
from tokenmill.flows.prepare import prepare
from tokenmill.operators import models
from tokenmill.recipe.reading import read_recipe
from tokenmill.service import deployments
from tokenmill.service.announcement import announcing, serve_password
from tokenmill.service.connection import Connection
from tokenmill.service.deployments import Deployment
from tokenmill.service.form import without_secrets
from tokenmill.service.pools import CPU_POOL, GPU_POOL
from tokenmill.service.schedules import schedule_of
from tokenmill.service.server import Server
from tokenmill.service.workers import Worker, keep_working

# A build uses every core, but one that waits for its GPU children should not hold up all the others.
_CPU_RUNS = 2
_NOT_IN_NAMES = "/%&><"


def _say(line: str) -> None:
    print(literal(line), flush=True)


def _checked_name(name: str, what: str) -> str:
    if not name.strip() or any(character in name for character in _NOT_IN_NAMES):
        raise InputError(f"{name!r} cannot name a {what}: Prefect allows none of {_NOT_IN_NAMES}. Choose another.")
    return name


def _deployments(arguments: Namespace, recipes: list[str], pool: str, name: str | None = None) -> list[Deployment]:
    """Refuses whatever is wrong with the options or the recipes."""
    schedule = schedule_of(arguments.cron, arguments.interval, arguments.timezone)
    store = arguments.store and resolve(arguments.store, os.getcwd())
    Runtime.of(arguments.workers, arguments.cluster, store)
    given = {"TOKENMILL_WORKERS": arguments.workers, "TOKENMILL_CLUSTER": arguments.cluster, "TOKENMILL_STORE": store}
    environment = {variable: str(value) for variable, value in given.items() if value}
    for text in [*arguments.set, *environment.values()]:
        if (safe := without_secrets(text)) != text:
            raise InputError(f"{safe}: the server would store and show its credentials. Put them in the recipe.")
    found: dict[str, Deployment] = {}
    for recipe in map(os.path.abspath, recipes):
        read_recipe(recipe, arguments.set)
        made = Deployment(
            name or Path(recipe).stem,
            recipe,
            arguments.set,
            schedule,
            pool,
            environment,
            arguments.no_schedule,
            arguments.rehash,
        )
        if (other := found.setdefault(_checked_name(made.name, "deployment"), made)).recipe != recipe:
            raise InputError(f"{recipe}: its deployment would have the name of that of {other.recipe}. Rename one.")
    return list(found.values())


def _register(wanted: list[Deployment]) -> None:
    deployments.ensure_pools(annotate, *(deployment.pool for deployment in wanted))
    for deployment in wanted:
        outcome, lines = deployments.deploy(prepare, deployment)
        _say(f"Deployment prepare/{deployment.name} on the pool {deployment.pool}: {outcome}.")
        for line in lines:
            _say(f"  {line}")


def _worker(pool: str, name: str | None = None, limit: int | None = None, device: str = "gpu") -> Worker:
    """One for the server that Prefect is pointed at."""
    api = get_current_settings().api
    environment = {"PREFECT_API_URL": str(api.url), "TOKENMILL_GPU_DEVICE": device}
    if api.auth_string:
        environment["PREFECT_API_AUTH_STRING"] = api.auth_string.get_secret_value()
    name = name or f"{socket.gethostname()}-{os.getpid()}"
    _say(f"Worker {name} takes runs from the pool {pool}.")
    return Worker(pool, name, limit or (1 if pool == GPU_POOL else _CPU_RUNS), environment)


@contextmanager
def _until_stopped() -> Iterator[None]:
    """Being stopped is how a service ends, and no failure."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield


def serve(arguments: Namespace) -> None:
    wanted = _deployments(arguments, arguments.recipes, CPU_POOL)
    with _until_stopped(), announcing() as announcement, ExitStack() as stack:
        server = Server.start(arguments.host, arguments.port, serve_password(), "serve", {})
        stack.callback(server.stop)
        pools = [] if arguments.no_workers else [CPU_POOL, GPU_POOL] if models.gpu_for_children() else [CPU_POOL]
        server.wait()
        stack.enter_context(temporary_settings({"api.url": server.api_url, "api.auth_string": server.password}))
        _register(wanted)
        workers = list(map(_worker, pools))
        announcement.make(server.api_url, server.password)
        given = os.environ.get("PREFECT_SERVER_API_AUTH_STRING")
        _say(f"Log in with (user:password): {'as in PREFECT_SERVER_API_AUTH_STRING' if given else server.password}")
        _say(f"The Prefect UI is at {server.address}")
        keep_working(workers, server.fault)


def deploy(arguments: Namespace) -> None:
    wanted = _deployments(arguments, [arguments.recipe], _checked_name(arguments.pool, "pool"), arguments.name)
    with Connection(embed=False) as connection, connection.settings():
        _register(wanted)


def worker(arguments: Namespace) -> None:
    pool = _checked_name(arguments.pool, "pool")
    if arguments.limit is not None and arguments.limit < 1:
        raise InputError(f"--limit must be 1 or more, not {arguments.limit}.")
    if pool == GPU_POOL:
        require("models", "torch", "transformers", purpose="A GPU worker")
        if arguments.device == "gpu" and not models.gpu_for_children():
            raise InputError("This machine has no GPU that PyTorch can use. Add --device cpu to compute without one.")
    name = arguments.name and _checked_name(arguments.name, "worker")
    with _until_stopped(), Connection(embed=False) as connection, connection.settings():
        deployments.ensure_pools(annotate, pool)
        keep_working([_worker(pool, name, arguments.limit, arguments.device)])
