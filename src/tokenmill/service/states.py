"""Putting right the states that a dead process leaves behind. `serve` and `worker` do this every few seconds."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.client.schemas.sorting import FlowRunSort
from prefect.states import Cancelled, Crashed, Scheduled

from tokenmill.service.automations import PICK_UPS, PICKED_UP, SILENCE_SECONDS, pick_up_rule
from tokenmill.service.paging import every_run
from tokenmill.service.pools import BUILD_FLOW, BUILD_TAG, CHILD_FLOW, CHILD_TAG

# A live process has ended by then, and the server has stored what its tasks last sent.
_STOPPED_SECONDS = 10
_CANCELLING_SECONDS = 20
# An automation that is this late has not heard of the crash.
_LATE_SECONDS = 25


def _in_states(*types: StateType) -> dict[str, Any]:
    return {"state": {"type": {"any_": [kind.value for kind in types]}}}


def _has_lasted(run: FlowRun, seconds: float) -> bool:
    return run.state is not None and datetime.now(UTC) - run.state.timestamp > timedelta(seconds=seconds)


def _unfinished_tasks(client: SyncPrefectClient, **filters: Any) -> list[dict[str, Any]]:
    unfinished = _in_states(StateType.SCHEDULED, StateType.PENDING, StateType.RUNNING)
    found = client.request("POST", "/task_runs/filter", json={"task_runs": unfinished, **filters}).json()
    # The task run that stands for a child run follows that child.
    return [task for task in found if not task["state"]["state_details"].get("child_flow_run_id")]


def _end_task(client: SyncPrefectClient, task: dict[str, Any]) -> None:
    client.set_task_run_state(UUID(task["id"]), Crashed(message="Its run stopped before it was done."), force=True)


def end_earlier_tasks(client: SyncPrefectClient, run: UUID, started: datetime) -> None:
    """For a run that has been picked up or resumed: end the task runs from before it `started` again."""
    for task in _unfinished_tasks(client, flow_runs={"id": {"any_": [str(run)]}}):
        if datetime.fromisoformat(task["state"]["timestamp"]) < started:
            _end_task(client, task)


def end_runs(client: SyncPrefectClient, runs: Iterable[UUID]) -> None:
    """For runs whose processes we have just ended, perhaps before they could say so."""
    for run in map(client.read_flow_run, runs):
        if run.state_type is StateType.CANCELLING:
            client.set_flow_run_state(run.id, Cancelled())
        elif run.state_type in (StateType.PENDING, StateType.RUNNING):
            client.set_flow_run_state(run.id, Crashed(message="Its worker was stopped."))


def put_right(client: SyncPrefectClient) -> None:
    _end_stuck_runs(client)
    stopped = _in_states(StateType.CRASHED, StateType.FAILED, StateType.CANCELLED, StateType.PAUSED)
    for task in _unfinished_tasks(client, flows={"name": {"any_": [BUILD_FLOW, CHILD_FLOW]}}, flow_runs=stopped):
        run = client.read_flow_run(UUID(task["flow_run_id"]))
        if run.state_type is not StateType.RUNNING and _has_lasted(run, _STOPPED_SECONDS):
            _end_task(client, task)
    _pick_up_missed_runs(client)


def _pick_up_missed_runs(client: SyncPrefectClient) -> None:
    """A server that stops just after a crash keeps the state, but loses the event that the automation waits for."""
    ours = FlowRunFilter.model_validate({"tags": {"any_": [BUILD_TAG]}, **_in_states(StateType.CRASHED)})
    # The server gives only so many runs at once, so the newest come first.
    crashed = client.read_flow_runs(flow_run_filter=ours, sort=FlowRunSort.EXPECTED_START_TIME_DESC)
    if not crashed or not (rule := pick_up_rule(client)):
        return
    for run in crashed:
        covered = run.work_pool_name and run.state and run.state.timestamp > rule.since
        if covered and run.run_count <= PICK_UPS and _has_lasted(run, rule.seconds + _LATE_SECONDS):
            client.set_flow_run_state(run.id, Scheduled(message=PICKED_UP))


def _end_stuck_runs(client: SyncPrefectClient) -> None:
    """A process starts in seconds. A container may wait long for its image or a machine, so it has no deadline."""
    ours = {"tags": {"any_": [BUILD_TAG, CHILD_TAG]}, **_in_states(StateType.PENDING, StateType.CANCELLING)}
    for run in every_run(client, ours):
        if not run.work_pool_name:
            continue
        if run.state_type is StateType.CANCELLING:
            if _has_lasted(run, _CANCELLING_SECONDS):
                client.set_flow_run_state(run.id, Cancelled(message="Its process did not answer."))
        elif _has_lasted(run, SILENCE_SECONDS) and client.read_work_pool(run.work_pool_name).type == "process":
            client.set_flow_run_state(run.id, Crashed(message=f"It did not start within {SILENCE_SECONDS} seconds."))
