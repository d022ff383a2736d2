"""A report's sections as Prefect artifacts, filed under their dataset."""

import hashlib
import re
from uuid import UUID

from prefect.artifacts import create_link_artifact, create_markdown_artifact, create_table_artifact
from prefect.settings import get_current_settings

from tokenmill.display import literal
from tokenmill.report.blocks import Samples, Section, Table
from tokenmill.report.markdown import render_section
from tokenmill.storage.folder import Folder


def dataset_key(output: Folder) -> str:
    """What a dataset's artifacts and events are filed under: its folder's name, and a hash of where that is."""
    words = re.findall("[a-z0-9]+", str(output).rpartition("/")[2].lower())
    return "-".join([*words[:6], hashlib.sha256(str(output).encode(errors="replace")).hexdigest()[:6]])


def create_artifact(section: Section, output: Folder, heading: str = "") -> UUID:
    """Corpus text goes into table artifacts where it can, since their cells are literal."""
    key, (first, *others) = f"{dataset_key(output)}-{section.key}", section.blocks
    if others or not isinstance(first, Table | Samples) or not first.name:
        return _id(create_markdown_artifact(heading + render_section(section), key, f"{section.title}."))
    header, rows = (first.header, first.rows) if isinstance(first, Table) else (("Row", "text"), first.texts)
    cells = [[literal(cell, lines=True) if isinstance(cell, str) else cell for cell in row] for row in rows]
    table = [dict(zip(header, row, strict=True)) for row in cells]
    return _id(create_table_artifact(table, key, f"{section.title}. {first.caption}".strip()))


def link_to_summary(artifact: UUID, output: Folder) -> None:
    """An artifact of the flow run itself, which leads to its summary among all the others."""
    create_link_artifact(
        f"{_ui_path()}/artifacts/artifact/{artifact}",
        link_text="This run's summary",
        key=f"{dataset_key(output)}-link",
        description="Where to start reading.",
    )


def _ui_path() -> str:
    """Without its host: an embedded server's runs are looked at later, at another address."""
    return re.sub(r"^\w+://[^/]*", "", get_current_settings().ui_url or "").rstrip("/")


def _id(created: object) -> UUID:
    assert isinstance(created, UUID)  # in async code, Prefect would give a coroutine
    return created
