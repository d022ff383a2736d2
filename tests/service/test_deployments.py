"""Deploying again changes only what tokenmill made, and only when asked to."""

import time

import pytest
from prefect import get_client

from tests.support.corpora import small_parts
from tests.support.running import in_process
from tests.support.serving import deploy_as_released
from tokenmill.service.automations import ensure_automations


@pytest.fixture
def deployed(prefect_server, tmp_path):
    class Deployed:
        recipe = small_parts(tmp_path, files=1)

        def deploy(self, *options):
            return in_process("deploy", self.recipe, *options).stdout

        def read(self):
            return prefect_server.deployment("wiki")

        def crons(self):
            return sorted(entry["schedule"]["cron"] for entry in self.read()["schedules"])

        def add_in_the_ui(self, cron):
            url = f"/deployments/{self.read()['id']}/schedules"
            prefect_server.http.post(url, json=[{"schedule": {"cron": cron}}]).raise_for_status()

    yield Deployed()
    for run in prefect_server.runs_of("wiki"):
        prefect_server.http.delete(f"/flow_runs/{run['id']}")
    prefect_server.http.delete(f"/deployments/{Deployed().read()['id']}").raise_for_status()


def test_only_our_schedule_changes_and_only_when_asked(deployed):
    assert "created" in deployed.deploy("--cron", "0 2 1 1 *")
    deployed.add_in_the_ui("0 9 1 1 *")
    said = deployed.deploy()
    assert "unchanged" in said
    assert "0 9 1 1 * in UTC, not made by tokenmill" in said
    assert "updated" in deployed.deploy("--set", "seed=3")
    assert deployed.crons() == ["0 2 1 1 *", "0 9 1 1 *"]
    assert "updated" in deployed.deploy("--set", "seed=3", "--cron", "0 3 1 1 *")
    assert deployed.crons() == ["0 3 1 1 *", "0 9 1 1 *"]
    assert "updated" in deployed.deploy("--set", "seed=3", "--no-schedule")
    assert "unchanged" in deployed.deploy("--set", "seed=3", "--no-schedule")
    assert deployed.crons() == ["0 9 1 1 *"]


@pytest.mark.parametrize("ours", [{"cron": "0 2 1 1 *", "timezone": "UTC"}, None])
def test_the_schedule_that_the_first_release_made_is_ours_too(prefect_server, deployed, tmp_path, ours):
    in_process("deploy", deployed.recipe)  # makes the pool
    prefect_server.http.delete(f"/deployments/{deployed.read()['id']}")
    deploy_as_released(prefect_server, deployed.recipe, schedule=ours)
    time.sleep(0.6)  # nobody is quicker in the UI
    deployed.add_in_the_ui("0 9 1 1 *")
    deployed.deploy()
    assert len(deployed.crons()) == 1 + bool(ours)
    deployed.deploy("--cron", "0 3 1 1 *")
    assert deployed.crons() == ["0 3 1 1 *", "0 9 1 1 *"]


def test_what_was_added_in_the_ui_stays(prefect_server, deployed):
    deployed.deploy("--workers", 1)
    made = deployed.read()
    added = {
        "paused": True,
        "description": "Ours.",
        "tags": [*made["tags"], "team"],
        "parameters": made["parameters"] | {"device": "cpu"},
        "job_variables": {"env": made["job_variables"]["env"] | {"AWS_PROFILE": "data"}},
    }
    prefect_server.http.patch(f"/deployments/{made['id']}", json=added).raise_for_status()
    assert "unchanged" in deployed.deploy("--workers", 1)
    assert "updated" in deployed.deploy()
    del added["job_variables"]["env"]["TOKENMILL_WORKERS"]
    assert {key: deployed.read()[key] for key in added} == added


def test_the_first_releases_automation_comes_to_count_from_running(prefect_server):
    with get_client(sync_client=True) as client:
        ensure_automations(client)
        (silent,) = client.read_automations_by_name("tokenmill: mark a silent run as crashed")
        now = set(silent.trigger.after)
        assert now == {"prefect.flow-run.Running", "prefect.flow-run.heartbeat"}
        silent.trigger.after |= {f"prefect.flow-run.{s}" for s in ("Pending", "Submitting", "InfrastructurePending")}
        silent.enabled = False
        released = silent.model_dump(mode="json", exclude={"id", "owner_resource"})
        prefect_server.http.put(f"/automations/{silent.id}", json=released).raise_for_status()
        ensure_automations(client)
        updated = client.read_automation(silent.id)
    assert (updated.trigger.after, updated.enabled) == (now, False)
