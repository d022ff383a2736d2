"""The report as one page that needs no other file, and runs no script."""

from collections.abc import Sequence
from importlib.resources import files

import yaml
from jinja2 import Environment, StrictUndefined

from tokenmill.core.blocks import Quoted, Section
from tokenmill.core.display import literal, share
from tokenmill.releases.announcement import Announcement
from tokenmill.releases.output import REPORT_MARK
from tokenmill.report.overview import describe_rows
from tokenmill.report.summary import Summary
from tokenmill.shards.manifest import Manifest


def render_page(
    name: str, manifest: Manifest, summary: Summary, announcement: Announcement | None, sections: Sequence[Section]
) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["plain"] = lambda value: f"{value:,}" if isinstance(value, int) else literal(value, lines=True)
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.tests["quoted"] = lambda cell: isinstance(cell, Quoted)
    tokens = summary.tokens
    figures = {
        "tokens": tokens.written,
        "rows": sum(summary.rows.values()),
        "records kept": summary.records.kept,
        "records dropped": summary.records.read - summary.records.kept,
        "padding": share(tokens.padding, tokens.written + tokens.padding),
    }
    return environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8")).render(
        mark=REPORT_MARK,
        name=name,
        shape=describe_rows(manifest),
        summary=summary,
        announcement=announcement,
        figures=figures,
        sections=sections,
        recipe=yaml.safe_dump(manifest.recipe, sort_keys=False, allow_unicode=True),
    )
