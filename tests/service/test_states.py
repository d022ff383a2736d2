"""The states that a dead process leaves behind are put right, and no others are touched."""

from datetime import UTC, datetime
from uuid import UUID, uuid4

import pytest
from prefect import get_client

from tokenmill.service import states


@pytest.fixture
def client(prefect_server, monkeypatch):
    for name in ("_STOPPED_SECONDS", "_CANCELLING_SECONDS", "SILENCE_SECONDS"):
        monkeypatch.setattr(states, name, 0)
    with get_client(sync_client=True) as opened:
        yield opened


def run_in(api, state, pool_type="process", flow="prepare"):
    """A flow run, and a task run of it that is Running."""
    pool = api.post("/work_pools/", name=f"pool-{uuid4()}", type=pool_type)["name"]
    flow_id = api.post("/flows/", name=flow)["id"]
    deployment = api.post("/deployments/", flow_id=flow_id, name=pool, work_pool_name=pool, tags=["tokenmill"])["id"]
    run = api.post(f"/deployments/{deployment}/create_flow_run")["id"]
    task = api.post("/task_runs/", flow_run_id=run, task_key="encode", dynamic_key="0")["id"]
    api.post(f"/task_runs/{task}/set_state", state={"type": "RUNNING"}, force=True)
    api.post(f"/flow_runs/{run}/set_state", state={"type": state}, force=True)
    return run


def states_of(api, run):
    return api.flow_run(run)["state_type"], *(task["state_type"] for task in api.task_runs(run))


@pytest.mark.parametrize(
    ("state", "options", "expected"),
    [
        ("RUNNING", {}, ("RUNNING", "RUNNING")),
        ("PAUSED", {}, ("PAUSED", "CRASHED")),
        ("FAILED", {}, ("FAILED", "CRASHED")),
        ("FAILED", {"flow": "theirs"}, ("FAILED", "RUNNING")),
        ("PENDING", {}, ("CRASHED", "CRASHED")),
        ("PENDING", {"pool_type": "kubernetes"}, ("PENDING", "RUNNING")),
    ],
)
def test_what_is_put_right(prefect_server, client, state, options, expected):
    run = run_in(prefect_server, state, **options)
    states.put_right(client)
    assert states_of(prefect_server, run) == expected


def test_cancelling_a_dead_run_ends(prefect_server, client):
    run = run_in(prefect_server, "CANCELLING")
    states.put_right(client)
    assert states_of(prefect_server, run)[0] == "CANCELLED"


def test_a_new_attempt_ends_only_the_tasks_of_earlier_ones(prefect_server, client):
    before = datetime.now(UTC)
    run = run_in(prefect_server, "RUNNING")
    states.end_earlier_tasks(client, UUID(run), before)
    assert states_of(prefect_server, run) == ("RUNNING", "RUNNING")
    states.end_earlier_tasks(client, UUID(run), datetime.now(UTC))
    assert states_of(prefect_server, run) == ("RUNNING", "CRASHED")
