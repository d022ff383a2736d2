"""A report's sections as Prefect artifacts, filed under their dataset."""

import hashlib
import re
from collections.abc import Callable
from uuid import UUID

from prefect.artifacts import create_link_artifact, create_markdown_artifact, create_table_artifact

from tokenmill.core.blocks import Section, Table
from tokenmill.core.display import dataset_name
from tokenmill.core.storage.folder import Folder
from tokenmill.report.markdown import code, render_section

_MARKUP = re.compile(r"[^\w ,.:/%*()-]|\*.*\*|\b_|_\b|://|www\.")


def dataset_key(output: Folder) -> str:
    """What a dataset's artifacts and events are filed under: its folder's name, and a hash of where that is."""
    words = re.findall("[a-z0-9]+", str(output).rpartition("/")[2].lower())
    return "-".join([*words[:6], hashlib.sha256(str(output).encode(errors="replace")).hexdigest()[:6]])


def describe(title: str, output: Folder) -> str:
    """An artifact's description. It names the dataset, which a key can do only in ASCII."""
    return f"{title}, for {code(dataset_name(output))}."


def create_artifact(section: Section, output: Folder, heading: str = "", worded: Callable[[str], str] = str) -> UUID:
    """Prefect's V1 UI reads a table artifact's cells as markdown, so a table is one only if they hold none."""
    key, (first, *others) = f"{dataset_key(output)}-{section.key}", section.blocks
    description = describe(section.title, output)
    if not others and isinstance(first, Table) and first.name and not _has_markup(first):
        table = [dict(zip(first.header, row, strict=True)) for row in first.rows]
        return _id(create_table_artifact(table, key, f"{description} {first.caption}".strip()))
    return _id(create_markdown_artifact(heading + worded(render_section(section)), key, description))


def _has_markup(table: Table) -> bool:
    return any(_MARKUP.search(cell) for row in table.rows for cell in row if isinstance(cell, str))


def link_to_summary(artifact: UUID, output: Folder) -> None:
    """An artifact of the flow run itself, which leads to its summary among all the others.

    The link is relative, so it stays in whichever UI shows it, at whatever address. Every page with a run's artifacts
    is two folders below that UI's root.
    """
    create_link_artifact(
        f"../../artifacts/artifact/{artifact}",
        link_text="This run's summary",
        key=f"{dataset_key(output)}-link",
        description=describe("Where to start reading", output),
    )


def _id(created: object) -> UUID:
    assert isinstance(created, UUID)  # in async code, Prefect would give a coroutine
    return created
