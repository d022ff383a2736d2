"""Registering on a Prefect server: the work pools, the automations, and one deployment for each recipe."""

import json
from collections.abc import Iterator, Mapping, Sequence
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
from tokenmill.service.form import shown
from tokenmill.service.pools import BUILD_TAG, CHILD_TAG, CPU_POOL, GPU_POOL
from tokenmill.service.schedules import Schedule, change_schedule, describe_schedules

_POOLS = {CPU_POOL: "Builds datasets.", GPU_POOL: "Runs the model steps of builds."}
_ENVIRONMENT = {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": str(HEARTBEAT_SECONDS)}
_OUR_VARIABLES = ("TOKENMILL_WORKERS", "TOKENMILL_CLUSTER", "TOKENMILL_STORE")
_GIVEN = "TOKENMILL_DEPLOYED_WITH"
"""The variable that remembers which parameters came from options, so that they can be told from those of the UI."""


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
    rehash: bool = False

    @property
    def given(self) -> dict[str, Any]:
        """The parameters that its options set."""
        return {name: value for name, value in (("overrides", list(self.overrides)), ("rehash", self.rehash)) if value}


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
    """Says what happened (created, updated or unchanged), and in lines what changed and what the deployment has now."""
    given = {_GIVEN: json.dumps(deployment.given)} if deployment.given else {}
    with get_client(sync_client=True) as client:
        outcome, before = _register(
            client,
            prepare,
            deployment.name,
            entrypoint="tokenmill.flows.prepare",
            description="Builds the recipe, redoing only what changed since the last run.",
            work_pool_name=deployment.pool,
            tags=[BUILD_TAG],
            job_variables={"env": {**_ENVIRONMENT, **deployment.environment, **given}},
            parameters={"recipe": deployment.recipe, "overrides": [], **deployment.given},
            concurrency_limit=1,
        )
        changed = change_schedule(client, before, deployment.schedule, remove=deployment.unschedule)
        after = client.read_deployment(before.id)
    lines = [*_describe_settings(before, after), *(f"Schedule: {schedule}." for schedule in describe_schedules(after))]
    return "updated" if changed and outcome == "unchanged" else outcome, lines


def _describe_settings(before: DeploymentResponse, after: DeploymentResponse) -> Iterator[str]:
    """Each that has changed, and the overrides in any case."""

    def settings(deployment: DeploymentResponse) -> dict[str, Any]:
        variables = deployment.job_variables.get("env", {})
        own = {"pool": deployment.work_pool_name, "version": deployment.version, **deployment.parameters}
        return {name.title(): value for name, value in own.items()} | {
            name: variables.get(name) for name in _OUR_VARIABLES
        }

    def show(value: object) -> str:
        return json.dumps(shown(value), ensure_ascii=False) if value else "none"

    old, new = settings(before), settings(after)
    for name in old | new:
        if old.get(name) != new.get(name):
            yield f"{name}: {show(old.get(name))} → {show(new.get(name))}."
        elif name == "Overrides" and new[name]:
            yield f"{name}: {show(new[name])}."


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
    ours = (*_OUR_VARIABLES, _GIVEN)
    variables = {name: value for name, value in found.job_variables.get("env", {}).items() if name not in ours}
    return settings | {
        "description": found.description or settings["description"],
        "tags": list(dict.fromkeys([*found.tags, *settings["tags"]])),
        "parameters": _parameters(settings, found),
        "job_variables": found.job_variables | {"env": variables | settings["job_variables"]["env"]},
    }


def _parameters(settings: dict[str, Any], found: DeploymentResponse) -> dict[str, Any]:
    """An option that is as it was last time changes nothing. Otherwise it takes the place of what it gave then."""
    if "parameters" not in settings:
        return found.parameters
    last, now = (
        json.loads(one.get("env", {}).get(_GIVEN, "{}")) for one in (found.job_variables, settings["job_variables"])
    )
    merged = {"overrides": [], **found.parameters, "recipe": settings["parameters"]["recipe"]}
    if (old := last.get("overrides", [])) != (new := now.get("overrides", [])):
        merged["overrides"] = [one for one in merged["overrides"] if one not in old + new] + new
    if last.get("rehash") != now.get("rehash"):
        merged["rehash"] = "rehash" in now
    return merged
