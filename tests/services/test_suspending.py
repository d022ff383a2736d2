"""A run that is suspended in the middle of a long step stays so until it is resumed."""

import time
from pathlib import Path

import pytest
from prefect.events import Event

from tests.support.corpora import small_parts
from tests.support.running import eventually
from tests.support.serving import Serve
from tokenmill.service.automations import SILENCE_SECONDS

pytestmark = pytest.mark.services


def test_it_is_not_taken_for_crashed_and_finishes_once_resumed(tmp_path):
    (tmp_path / "hold").touch()
    with Serve(tmp_path, small_parts(tmp_path), PYTHONPATH=Path(__file__).with_name("injected")) as serve:
        api, run = serve.api, serve.api.start("wiki")
        eventually(lambda: any(task["state_type"] == "RUNNING" for task in api.task_runs(run)), 180, 1)
        suspended = {"type": "PAUSED", "name": "Suspended", "state_details": {"pause_reschedule": True}}
        api.post(f"/flow_runs/{run}/set_state", state=suspended)
        heartbeat = {
            "event": "prefect.flow-run.heartbeat",
            "resource": {"prefect.resource.id": f"prefect.flow-run.{run}"},
            "related": [{"prefect.resource.id": "prefect.tag.tokenmill", "prefect.resource.role": "tag"}],
        }
        sent = Event.model_validate(heartbeat).model_dump(mode="json")  # as the process may, before it notices
        api.http.post("/events", json=[sent]).raise_for_status()
        time.sleep(SILENCE_SECONDS + 15)
        assert api.states(run)[-2:] == ["Running", "Suspended"]
        assert "RUNNING" not in {task["state_type"] for task in api.task_runs(run)}
        assert not (tmp_path / "wiki/manifest.json").exists()

        (tmp_path / "hold").unlink()
        api.post(f"/flow_runs/{run}/resume")
        api.completed(run)
        assert (tmp_path / "wiki/manifest.json").exists()
