"""Fixtures that every test shares."""

import gc
import os
import re
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# No test may reach the user's own server, profile or state.
for _name in [name for name in os.environ if name.startswith(("PREFECT_", "TOKENMILL_"))]:
    if _name != "TOKENMILL_TEST_DATA":
        del os.environ[_name]
_HOME = tempfile.mkdtemp(prefix="tokenmill-tests-")

os.environ.update(
    PREFECT_HOME=f"{_HOME}/client",
    TOKENMILL_HOME=_HOME,
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    TF_CPP_MIN_LOG_LEVEL="2",
    OMP_WAIT_POLICY="PASSIVE",  # or torch's idle threads spin, on the core that the other tests need
)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


_FRAMEWORKS = ("torch", "tensorflow", "transformers", "sentence_transformers", "datasets", "megatron")
_IMPORTS_A_FRAMEWORK = re.compile(rf"^\s*(import|from) (\S+\.)?({'|'.join(_FRAMEWORKS)})\b", re.MULTILINE)
_SLOW_FOLDERS = ("services", "promises", "models", "scale", "benchmarks")
# The files of services/ that mostly wait for a schedule, a heartbeat or a timeout.
_WAITING = ("test_serve.py", "test_recovery.py", "test_suspending.py", "test_hosts.py", "test_slurm.py")


def pytest_addoption(parser):
    parser.addoption(
        "--quick", action="store_true", help="only the short tests that need no server, torch or TensorFlow"
    )


def pytest_configure(config):
    if config.getoption("quick"):
        sys.modules.update(dict.fromkeys(_FRAMEWORKS))  # as if they were not installed


def pytest_ignore_collect(collection_path, config):
    if config.getoption("quick"):
        is_test = collection_path.match("test_*.py")
        if collection_path.name in _SLOW_FOLDERS or (
            is_test and _IMPORTS_A_FRAMEWORK.search(collection_path.read_text())
        ):
            return True
    return None


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make a million lasting objects, which the garbage collector would go through again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_unconfigure():
    shutil.rmtree(_HOME, ignore_errors=True)


def _is_slow(item):
    return "prefect_server" in item.fixturenames or any(
        map(item.get_closest_marker, ("slow", "services", "public_data"))
    )


def _rough_seconds(item):
    return 20 if item.get_closest_marker("services") else 2 if _is_slow(item) else 0.1


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.path.parent.name == "services" and item.path.name in _WAITING:
            item.add_marker(pytest.mark.waits)
        if "public" in item.fixturenames:
            item.add_marker(pytest.mark.public_data)
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=list(filter(_is_slow, items)))
        items[:] = [item for item in items if not _is_slow(item)]
    yield
    if hasattr(config, "workerinput"):
        _order_files(items)


def _order_files(items):
    """The longest come first, so that no worker is left alone with one.

    Those with services come after all others. They have deadlines, so they should find the kernels compiled.
    """
    seconds, with_services = Counter(), {item.path for item in items if item.get_closest_marker("services")}
    for item in items:
        seconds[item.path] += _rough_seconds(item)
    items.sort(key=lambda item: (item.path in with_services, -seconds[item.path], item.path))


@pytest.fixture(scope="session")
def public():
    """The folder of public files: `data/` and `reference/golden/`."""
    folder = os.environ.get("TOKENMILL_TEST_DATA")
    if not folder:
        pytest.skip("TOKENMILL_TEST_DATA does not name the folder of public test data")
    return Path(folder)


@pytest.fixture(scope="session")
def _shared_server():
    from tests.support.running import Api
    from tokenmill.service.prefect_private import send_queued
    from tokenmill.service.server import LOOPBACK, Server, new_password

    server = Server.start(LOOPBACK, 0, new_password(), "serve", {})
    try:
        server.wait()
        yield Api(server.api_url, server.password)
        send_queued(10)
    finally:
        server.stop()


@pytest.fixture
def prefect_server(_shared_server, monkeypatch):
    """The one real Prefect server that the tests share, configured for this process and its children."""
    from prefect.settings import temporary_settings

    monkeypatch.setenv("PREFECT_API_URL", _shared_server.url)
    monkeypatch.setenv("PREFECT_API_AUTH_STRING", _shared_server.password)
    with temporary_settings({"api.url": _shared_server.url, "api.auth_string": _shared_server.password}):
        yield _shared_server


@pytest.fixture
def make_large(monkeypatch):
    """Call it, and from then on a few parts are a large build."""
    from tests.support import scaling

    return lambda groups=4: scaling.make_large(monkeypatch, groups)
