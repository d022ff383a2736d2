"""Killed runs are picked up with no one's help. The server is on PostgreSQL."""

import json
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.building import build
from tests.support.corpora import many_parts, receipts, shard_bytes
from tests.support.running import eventually, tokenmill
from tests.support.serving import Serve, postgresql

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recovery")
    recipes = [many_parts(folder, name) for name in ("flow", "worker", "frozen")]
    with postgresql() as database:
        settings = {"PREFECT_SERVER_DATABASE_CONNECTION_URL": database, "PREFECT_SERVER_API_AUTH_STRING": "team:ours"}
        with Serve(folder, *recipes, **settings) as started:
            yield started


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    build(folder, many_parts(folder, "clean"))
    return shard_bytes(folder / "clean")


def under_way(serve, name):
    """A new run that has done some of its steps, and the processes that carry it out."""
    run = serve.api.start(name)
    eventually(lambda: receipts(serve.folder / name) > 30, 120, 0.02)
    return run, [process for process in serve.family() if process.environ().get("PREFECT__FLOW_RUN_ID") == run]


def check_finished_from_the_cache(serve, name, run, clean):
    assert serve.api.completed(run, 300)["run_count"] == 2
    assert [state for state in serve.api.states(run) if state in ("Running", "Crashed")] == [
        "Running",
        "Crashed",
        "Running",
    ]
    written = (
        path.read_bytes().partition(b"\n")[2] for path in (serve.folder / name).glob(".store/receipts/*/*/[0-9a-f]*")
    )
    by_attempt = Counter(json.loads(receipt)["run_id"] for receipt in written)
    assert len(by_attempt) == 2
    assert min(by_attempt.values()) > 30
    assert shard_bytes(serve.folder / name) == clean


def keep_crashing(serve):
    """A run on a pool with no worker, reported as crashed whenever it is scheduled."""
    tokenmill("deploy", "flow.yaml", "--name", "doomed", "--pool", "nowhere", cwd=serve.folder, env=serve.env)
    run = serve.api.start("doomed")
    while serve.api.reaches(run, "SCHEDULED", "FAILED")["state_type"] == "SCHEDULED":
        assert serve.api.states(run).count("Crashed") <= 4
        serve.api.post(f"/flow_runs/{run}/set_state", state={"type": "CRASHED"})
    return run


@pytest.fixture(scope="module")
def doomed(serve):
    """It mostly waits, so it goes on beside the other tests."""
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit(keep_crashing, serve)


def test_the_server_uses_postgresql_and_the_given_password(serve, doomed):
    assert not list(serve.home.glob("prefect/*.db"))
    assert "ours" not in serve.output()
    assert not (serve.home / "password").exists()


def test_a_killed_flow_process_is_picked_up(serve, clean):
    run, processes = under_way(serve, "flow")
    processes[-1].kill()
    check_finished_from_the_cache(serve, "flow", run, clean)


def test_a_run_killed_with_its_worker_is_picked_up(serve, clean):
    run, processes = under_way(serve, "worker")
    (worker,) = (process for process in serve.family() if "tokenmill.service.worker_process" in process.cmdline())
    for process in (worker, *processes):
        process.kill()
    check_finished_from_the_cache(serve, "worker", run, clean)


def test_a_run_that_the_server_has_given_up_on_ends_itself_before_it_is_picked_up(serve, clean):
    run, processes = under_way(serve, "frozen")
    processes[-1].send_signal(signal.SIGSTOP)
    serve.api.post(f"/flow_runs/{run}/set_state", state={"type": "CRASHED"})
    serve.api.reaches(run, "SCHEDULED", "PENDING")
    processes[-1].send_signal(signal.SIGCONT)
    eventually(lambda: not processes[-1].is_running(), 15)
    assert not (serve.folder / "frozen/manifest.json").exists()
    check_finished_from_the_cache(serve, "frozen", run, clean)


def test_a_run_is_picked_up_at_most_three_times(serve, doomed):
    run = doomed.result()
    assert serve.api.states(run).count("Crashed") == 4
    assert serve.api.flow_run(run)["state"]["message"].startswith("This run was picked up 3 times")
