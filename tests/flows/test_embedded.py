"""A run with no server configured starts its own: closed, complete in its records, and never left behind."""

import sqlite3
import subprocess
from contextlib import closing

import httpx
import psutil
import pytest

from tests.support.corpora import many_parts, receipts
from tests.support.running import COMMAND, eventually, processes_using, result, without_server

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


def start(recipe, home):
    command = [COMMAND, "run", recipe, "--json"]
    return subprocess.Popen(
        command, env=without_server(home), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


@pytest.mark.services
def test_two_first_runs_share_a_home_and_lose_no_task_record(home, tmp_path):
    expected = 0
    for process in [start(many_parts(tmp_path, name, parts=5), home) for name in ("one", "two")]:
        done = subprocess.CompletedProcess([], 0, *process.communicate())
        assert (process.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
        expected += sum(counts["ran"] + counts["cached"] for counts in result(done)["steps"].values()) + 2
    assert not processes_using(home)
    with closing(sqlite3.connect(home / "prefect/prefect.db")) as database:
        for table, count in (("flow_run", 2), ("task_run", expected)):
            states = database.execute(f"select state_type, count(*) from {table} group by 1").fetchall()
            assert states == [("COMPLETED", count)]


def test_it_asks_for_a_password_on_loopback_and_dies_with_a_killed_run(home, tmp_path):
    with start(many_parts(tmp_path, "wiki"), home) as process:
        try:
            eventually(lambda: receipts(tmp_path / "wiki"), 120)
            (server,) = psutil.Process(process.pid).children()
            ((host, port),) = (socket.laddr for socket in server.net_connections() if socket.status == "LISTEN")
            assert host == "127.0.0.1"
            url = f"http://{host}:{port}/api/flow_runs/filter"
            assert httpx.post(url, timeout=30).status_code == 401
            asking = {"Origin": "http://elsewhere.example", "Access-Control-Request-Method": "POST"}
            assert "access-control-allow-origin" not in httpx.options(url, headers=asking, timeout=30).headers
        finally:
            process.kill()
    eventually(lambda: not processes_using(home), 10)
