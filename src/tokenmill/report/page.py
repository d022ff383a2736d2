"""The HTML page that shows a report's sections. It needs no other file, and runs no script."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from jinja2 import Environment, StrictUndefined, Template

from tokenmill.core.blocks import Quoted, Section
from tokenmill.core.display import literal


@cache
def page_template() -> Template:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["plain"] = lambda value: f"{value:,}" if isinstance(value, int) else literal(value, lines=True)
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.tests["quoted"] = lambda cell: isinstance(cell, Quoted)
    return environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))


def render_sections(name: str, subtitle: str, notes: Sequence[str], sections: Sequence[Section]) -> str:
    """A page that is about no release."""
    summary = {"release": None, "notes": notes, "dropped_file": None}
    return page_template().render(
        mark="", name=name, shape=subtitle, summary=summary, announcement=None, figures={}, sections=sections, recipe=""
    )
