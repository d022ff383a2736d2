"""A report's sections as Prefect artifacts, filed under their dataset.

Both of Prefect's UIs list a run's artifacts by falling id, and the server draws each id at random. So for the summary
to come first, it is made again until its id is among the highest, and any other artifact until its id is not.
"""

import hashlib
import json
import re
from collections.abc import Callable
from typing import Any
from uuid import UUID

from prefect import get_client, runtime
from prefect.client.schemas.actions import ArtifactCreate

from tokenmill.core.blocks import Section, Table
from tokenmill.core.display import dataset_name
from tokenmill.core.storage.folder import Folder
from tokenmill.report.markdown import code, render_contents, render_section
from tokenmill.report.report import Report

_SUMMARY = "summary"
_FIRST_IDS = 3 << 126
"""The highest quarter of all ids starts here."""
_MOST_DRAWS = 60
_MARKUP = re.compile(r"[^\w ,.:/%*()-]|\*.*\*|\b_|_\b|://|www\.")


def dataset_key(output: Folder) -> str:
    """What a dataset's artifacts and events are filed under: its folder's name, and a hash of where that is."""
    words = re.findall("[a-z0-9]+", str(output).rpartition("/")[2].lower())
    return "-".join([*words[:6], hashlib.sha256(str(output).encode(errors="replace")).hexdigest()[:6]])


def describe(title: str, output: Folder) -> str:
    """An artifact's description. It names the dataset, which a key can do only in ASCII."""
    return f"{title}, for {code(dataset_name(output))}."


def placed(create: Callable[[], Any], *, first: bool = False) -> UUID:
    """The id of an artifact that `create` has made, which comes `first` in its run's list, or else after that one.

    The misses are deleted last. Deleting a key's latest artifact would put the one before it into an event, and that
    may quote a record which this run is to forget.
    """
    drawn: list[UUID] = [create()]
    while (drawn[-1].int >= _FIRST_IDS) != first and len(drawn) < _MOST_DRAWS:
        drawn.append(create())
    *misses, hit = drawn
    if misses:
        with get_client(sync_client=True) as client:
            for miss in misses:
                client.delete_artifact(miss)
    return hit


def create_artifacts(report: Report, output: Folder, worded: Callable[[str], str]) -> None:
    """One for each section that is folded, and the summary, which has the others and links to those.

    The links are relative, so they stay in whichever UI shows them, at whatever address. Every page with a run's
    artifacts is two folders below that UI's root.
    """
    folded = [section for section in report.sections if not section.leading]
    links = [(section, f"../../artifacts/artifact/{create_artifact(section, output)}") for section in folded]
    leading = [render_section(section) for section in report.sections if section.leading]
    text = "\n\n".join([worded(report.heading()), *leading, render_contents(links)])
    _create(output, _SUMMARY, "markdown", text, describe("Summary", output))


def create_artifact(section: Section, output: Folder) -> UUID:
    """Prefect's V1 UI reads a table artifact's cells as markdown, so a table is one only if they hold none."""
    description, (first, *others) = describe(section.title, output), section.blocks
    if not others and isinstance(first, Table) and first.name and not _has_markup(first):
        table = [dict(zip(first.header, row, strict=True)) for row in first.rows]
        return _create(output, section.key, "table", json.dumps(table), f"{description} {first.caption}".strip())
    return _create(output, section.key, "markdown", render_section(section), description)


def _create(output: Folder, key: str, kind: str, data: str, description: str) -> UUID:
    """The summary belongs to the flow run itself, whose artifacts the V1 UI lists before those of its tasks."""
    flow_run, task_run = runtime.flow_run.id, runtime.task_run.id
    artifact = ArtifactCreate(
        key=f"{dataset_key(output)}-{key}",
        type=kind,
        data=data,
        description=description,
        flow_run_id=flow_run,
        task_run_id=None if flow_run and key == _SUMMARY else task_run,
    )
    with get_client(sync_client=True) as client:
        return placed(lambda: client.create_artifact(artifact).id, first=key == _SUMMARY)


def _has_markup(table: Table) -> bool:
    return any(_MARKUP.search(cell) for row in table.rows for cell in row if isinstance(cell, str))
