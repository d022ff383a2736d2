"""The one schedule of a deployment that is ours. Any others were made in the UI, and are never touched."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import DeploymentSchedule
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule

from tokenmill.core.errors import InputError, nearest

Schedule = CronSchedule | IntervalSchedule

_SLUG = "tokenmill"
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


def change_schedule(
    client: SyncPrefectClient, deployment: DeploymentResponse, wanted: Schedule | None, *, remove: bool
) -> bool:
    """Set or remove our schedule, or with neither leave it. Says whether that changed anything."""
    ours = next((entry for entry in deployment.schedules if entry.slug == _SLUG), None)
    if ours is None:
        if wanted:
            client.create_deployment_schedules(deployment.id, [DeploymentScheduleCreate(schedule=wanted, slug=_SLUG)])
        return wanted is not None
    if remove:
        client.delete_deployment_schedule(deployment.id, ours.id)
        return True
    changes = wanted is not None and wanted != ours.schedule
    if changes:
        client.update_deployment_schedule(deployment.id, ours.id, schedule=wanted, slug=_SLUG)
    return changes


def describe_schedules(deployment: DeploymentResponse) -> list[str]:
    return [
        f"{_in_words(entry)}{'' if entry.active else ', switched off'}"
        f"{'' if entry.slug == _SLUG else ', not made by tokenmill'}"
        for entry in deployment.schedules
    ]


def _in_words(entry: DeploymentSchedule) -> str:
    match entry.schedule:
        case CronSchedule(cron=cron, timezone=zone):
            return f"{cron} in {zone or 'UTC'}"
        case IntervalSchedule(interval=interval):
            return f"every {interval.total_seconds():,.0f} seconds"
    return "a recurrence rule"
