"""Deploying again changes only what tokenmill made, and only when asked to."""

import pytest

from tests.support.corpora import small_parts
from tests.support.running import in_process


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


def test_overrides_saved_in_the_ui_stay_and_a_deploy_says_what_it_changed(prefect_server, deployed):
    deployed.deploy("--set", "seed=3")
    made = deployed.read()
    saved = made["parameters"] | {"overrides": ["seed=4", "layout.length=8"]}
    prefect_server.http.patch(f"/deployments/{made['id']}", json={"parameters": saved}).raise_for_status()
    said = deployed.deploy("--set", "seed=3")
    assert "unchanged" in said
    assert 'Overrides: ["seed=4", "layout.length=8"].' in said

    said = deployed.deploy("--set", "seed=5", "--rehash", "--workers", 1)
    assert deployed.read()["parameters"] == saved | {"overrides": [*saved["overrides"], "seed=5"], "rehash": True}
    assert '"layout.length=8"] → ["seed=4", "layout.length=8", "seed=5"].' in said
    assert "Rehash: none → true." in said
    assert 'TOKENMILL_WORKERS: "1" → none.' in deployed.deploy()
    assert deployed.read()["parameters"] == saved | {"rehash": False}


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
