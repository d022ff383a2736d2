"""Registering on a Prefect server: the work pools, the automations, and one deployment for each recipe."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from prefect import Flow, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentUpdate, WorkPoolCreate
from prefect.client.schemas.responses import DeploymentResponse
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.workers.process import ProcessWorker

from tokenmill.service.automations import HEARTBEAT_SECONDS, ensure_automations
from tokenmill.service.pools import BUILD_TAG, CHILD_TAG, CPU_POOL, GPU_POOL
from tokenmill.service.schedules import Schedule, change_schedule, describe_schedules

_POOLS = {CPU_POOL: "Builds datasets.", GPU_POOL: "Runs the model steps of builds."}
_ENVIRONMENT = {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": str(HEARTBEAT_SECONDS)}
_OUR_VARIABLES = ("TOKENMILL_WORKERS", "TOKENMILL_CLUSTER", "TOKENMILL_STORE")


@dataclass(frozen=True)
class Deployment:
    """A recipe's deployment, as it should be. `environment` carries the runtime settings to the worker."""

    name: str
    recipe: str
    overrides: Sequence[str]
    schedule: Schedule | None
    pool: str
    environment: Mapping[str, str]
    unschedule: bool = False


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
            entrypoint="tokenmill.flows.annotating.annotate",
            description="Started by builds that have model steps, never by hand.",
            work_pool_name=GPU_POOL,
            tags=[CHILD_TAG],
            job_variables={"env": _ENVIRONMENT},
        )


def deploy(prepare: Flow[..., Any], deployment: Deployment) -> tuple[str, list[str]]:
    """Says what happened (created, updated or unchanged), and which schedules the deployment has now."""
    with get_client(sync_client=True) as client:
        outcome, before = _register(
            client,
            prepare,
            deployment.name,
            entrypoint="tokenmill.flows.prepare",
            description="Builds the recipe, redoing only what changed since the last run.",
            work_pool_name=deployment.pool,
            tags=[BUILD_TAG],
            job_variables={"env": {**_ENVIRONMENT, **deployment.environment}},
            parameters={"recipe": deployment.recipe, "overrides": list(deployment.overrides)},
            concurrency_limit=1,
        )
        changed = change_schedule(client, before, deployment.schedule, remove=deployment.unschedule)
        schedules = describe_schedules(client.read_deployment(before.id))
    return "updated" if changed and outcome == "unchanged" else outcome, schedules


def _register(
    client: SyncPrefectClient, flow: Flow[..., Any], name: str, **settings: Any
) -> tuple[str, DeploymentResponse]:
    """What happened, and the deployment as it was found or created. Creating it again would delete its schedules."""
    settings |= {"parameter_openapi_schema": flow.parameters.model_dump_for_openapi(), "version": version("tokenmill")}
    try:
        found = client.read_deployment_by_name(f"{flow.name}/{name}")
    except ObjectNotFound:
        flow_id = client.create_flow_from_name(flow.name)
        made = client.create_deployment(flow_id, name, pull_steps=[], enforce_parameter_schema=True, **settings)
        return "created", client.read_deployment(made)
    settings = _with_additions(settings, found)
    limit = found.global_concurrency_limit
    if settings.items() <= (dict(found) | {"concurrency_limit": limit and limit.limit}).items():
        return "unchanged", found
    client.update_deployment(found.id, DeploymentUpdate(**settings))
    return "updated", found


def _with_additions(settings: dict[str, Any], found: DeploymentResponse) -> dict[str, Any]:
    """Our settings, with whatever someone has added to the deployment in the UI."""
    variables = {
        name: value for name, value in found.job_variables.get("env", {}).items() if name not in _OUR_VARIABLES
    }
    return settings | {
        "description": found.description or settings["description"],
        "tags": list(dict.fromkeys([*found.tags, *settings["tags"]])),
        "parameters": found.parameters | settings.get("parameters", {}),
        "job_variables": found.job_variables | {"env": variables | settings["job_variables"]["env"]},
    }
