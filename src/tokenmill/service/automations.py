"""The automations that pick a killed run up again. Prefect's own flow retries do not survive the process."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import StateType
from prefect.events import AutomationCore, ChangeFlowRunState, EventTrigger, Posture

from tokenmill.service.pools import BUILD_TAG, CHILD_TAG

HEARTBEAT_SECONDS = 30
"""The least that Prefect allows."""
SILENCE_SECONDS = 3 * HEARTBEAT_SECONDS
PICK_UPS = 3
PICKED_UP = "Picked up again after a crash."

# A crash is reported twice, by the runner and by the worker. Picking up at once would start the run twice.
_SETTLING_SECONDS = 20
_PICK_UP_NAME = "tokenmill: pick up a crashed run"


def _automation(
    name: str, tags: list[str], action: ChangeFlowRunState, seconds: int, **events: set[str] | Posture | int
) -> AutomationCore:
    trigger = {
        "match": {"prefect.resource.id": "prefect.flow-run.*"},
        "match_related": {"prefect.resource.role": "tag", "prefect.resource.id": [f"prefect.tag.{t}" for t in tags]},
        "for_each": {"prefect.resource.id"},
        "within": timedelta(seconds=seconds),
    }
    return AutomationCore(name=name, trigger=EventTrigger.model_validate(trigger | events), actions=[action])


def _events(*names: str) -> set[str]:
    return {f"prefect.flow-run.{name}" for name in names}


def _automations() -> list[AutomationCore]:
    silent = f"Nothing was heard from this run for {SILENCE_SECONDS} seconds."
    hopeless = f"This run was picked up {PICK_UPS} times, and crashed each time. Look for a lack of memory."
    return [
        _automation(
            "tokenmill: mark a silent run as crashed",
            [BUILD_TAG, CHILD_TAG],
            ChangeFlowRunState(state=StateType.CRASHED, message=silent),
            SILENCE_SECONDS,
            posture=Posture.Proactive,
            after=_events("Running", "heartbeat"),
            expect=_events("*"),
        ),
        _automation(
            _PICK_UP_NAME,
            [BUILD_TAG],
            ChangeFlowRunState(state=StateType.SCHEDULED, message=PICKED_UP),
            _SETTLING_SECONDS,
            posture=Posture.Proactive,
            after=_events("Crashed"),
            expect=_events("Pending", "Scheduled", "AwaitingRetry", "Failed", "Cancelled", "Completed"),
        ),
        _automation(
            "tokenmill: give up on a run that keeps crashing",
            [BUILD_TAG],
            ChangeFlowRunState(state=StateType.FAILED, message=hopeless, force=True),
            30 * 24 * 3600,
            posture=Posture.Reactive,
            expect=_events("Crashed"),
            threshold=PICK_UPS + 1,
        ),
    ]


def ensure_automations(client: SyncPrefectClient) -> None:
    """One that is there already is left as it is, so that an operator can turn it off or adjust it."""
    for automation in _automations():
        if not client.read_automations_by_name(automation.name):
            client.create_automation(automation)


@dataclass(frozen=True)
class PickUpRule:
    """The automation that picks up crashed runs, as the server has it: since when, and how long it waits."""

    since: datetime
    seconds: float


def pick_up_rule(client: SyncPrefectClient) -> PickUpRule | None:
    """None if an operator has turned that automation off."""
    named = {"automations": {"name": {"any_": [_PICK_UP_NAME]}}}
    for found in client.request("POST", "/automations/filter", json=named).json():
        if found["enabled"]:
            return PickUpRule(datetime.fromisoformat(found["updated"]), found["trigger"].get("within") or 0)
    return None
