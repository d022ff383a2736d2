"""Registering on a Prefect server: the work pools, the automations, and one deployment for each recipe."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from prefect import Flow, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, WorkPoolCreate
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.workers.process import ProcessWorker

from tokenmill.errors import InputError, nearest
from tokenmill.service.automations import HEARTBEAT_SECONDS, ensure_automations
from tokenmill.service.pools import BUILD_TAG, CHILD_TAG, CPU_POOL, GPU_POOL

Schedule = CronSchedule | IntervalSchedule

_POOLS = {CPU_POOL: "Builds datasets.", GPU_POOL: "Runs the model steps of builds."}
_ENVIRONMENT = {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": str(HEARTBEAT_SECONDS)}
# Intervals count from a fixed midnight, so that deploying again does not move them.
_ANCHOR = datetime(2024, 1, 1)
_LONGEST_INTERVAL = 366 * 24 * 3600


def schedule_of(cron: str | None, interval: float | None, timezone: str | None) -> Schedule | None:
    if timezone is not None:
        if cron is None and interval is None:
            raise InputError("--timezone needs a schedule. Add --cron or --interval.")
        if timezone not in (known := available_timezones()):
            raise InputError(f"--timezone: {timezone!r} is unknown. Try {nearest(timezone, known) or 'Europe/Paris'}.")
    if cron is not None:
        try:
            return CronSchedule(cron=cron, timezone=timezone or "UTC")
        except ValueError:
            raise InputError(
                f"--cron: {cron!r} is not a cron expression. "
                'Give minute, hour, day, month and weekday, as in "0 2 * * *" for two o\'clock every night.'
            ) from None
    if interval is None:
        return None
    if not 1 <= interval <= _LONGEST_INTERVAL:
        raise InputError(f"--interval: {interval:g} is out of range. Give the seconds between runs, from 1 to a year.")
    anchor = _ANCHOR.replace(tzinfo=ZoneInfo(timezone) if timezone else UTC)
    return IntervalSchedule(interval=timedelta(seconds=interval), anchor_date=anchor, timezone=timezone or "UTC")


@dataclass(frozen=True)
class Deployment:
    """A recipe's deployment, as it should be. `environment` carries the runtime settings to the worker."""

    name: str
    recipe: str
    overrides: Sequence[str]
    schedule: Schedule | None
    pool: str
    environment: Mapping[str, str]


def ensure_pools(annotate: Flow[..., Any], *others: str) -> None:
    """Everything that deployments rely on, the GPU pool's flow included. A pool that exists is left as it is."""
    with get_client(sync_client=True) as client:
        template = ProcessWorker.get_default_base_job_template()
        for name in dict.fromkeys([*_POOLS, *others]):
            pool = WorkPoolCreate(name=name, type="process", description=_POOLS.get(name), base_job_template=template)
            with suppress(ObjectAlreadyExists):
                client.create_work_pool(pool)
        ensure_automations(client)
        _register(
            client,
            annotate,
            GPU_POOL,
            None,
            entrypoint="tokenmill.flows.annotating.annotate",
            description="Started by builds that have model steps, never by hand.",
            work_pool_name=GPU_POOL,
            tags=[CHILD_TAG],
            job_variables={"env": _ENVIRONMENT},
        )


def deploy(prepare: Flow[..., Any], deployment: Deployment) -> str:
    """Says what happened: created, updated or unchanged."""
    with get_client(sync_client=True) as client:
        return _register(
            client,
            prepare,
            deployment.name,
            deployment.schedule,
            entrypoint="tokenmill.flows.prepare",
            description="Builds the recipe, redoing only what changed since the last run.",
            work_pool_name=deployment.pool,
            tags=[BUILD_TAG],
            job_variables={"env": {**_ENVIRONMENT, **deployment.environment}},
            parameters={"recipe": deployment.recipe, "overrides": list(deployment.overrides)},
            concurrency_limit=1,
        )


def _register(
    client: SyncPrefectClient, flow: Flow[..., Any], name: str, schedule: Schedule | None, **settings: Any
) -> str:
    settings["parameter_openapi_schema"] = flow.parameters.model_dump_for_openapi()
    schedules = [schedule] if schedule else []
    try:
        found = client.read_deployment_by_name(f"{flow.name}/{name}")
    except ObjectNotFound:
        outcome = "created"
    else:
        limit = found.global_concurrency_limit
        present = dict(found) | {"concurrency_limit": limit and limit.limit}
        if settings.items() <= present.items() and schedules == [entry.schedule for entry in found.schedules]:
            return "unchanged"
        outcome = "updated"
    client.create_deployment(
        client.create_flow_from_name(flow.name),
        name,
        schedules=[DeploymentScheduleCreate(schedule=entry) for entry in schedules],
        pull_steps=[],
        enforce_parameter_schema=True,
        **settings,
    )
    return outcome
