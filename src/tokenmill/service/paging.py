"""Reading all that a filter matches. A server gives at most 200 at once, and does not say that there are more."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort

T = TypeVar("T")


def every(read_from: Callable[[int], Sequence[T]]) -> list[T]:
    """`read_from` gives a page, from an offset."""
    found: list[T] = []
    while page := read_from(len(found)):
        found += page
    return found


def every_run(client: SyncPrefectClient, matching: dict[str, Any]) -> list[FlowRun]:
    wanted = FlowRunFilter.model_validate(matching)
    return every(lambda offset: client.read_flow_runs(flow_run_filter=wanted, sort=FlowRunSort.ID_DESC, offset=offset))
