"""The columns that a recipe reads beside its fields. A record may lack one, but if all do, its name may be wrong."""

from collections.abc import Container, Iterator, Sequence

from tokenmill.core.settings import SourceColumn
from tokenmill.engine.group import Group
from tokenmill.stages.build import Build, Setup

_NULL = b"null"


def is_absent(setup: Setup, groups: Sequence[Group], column: SourceColumn, sources: Container[int]) -> bool:
    """Whether some sources have records, and none with the column. As a rule, the first part settles it."""
    ours = (group for group in groups if any(source in sources for source in group.contents.sources))
    parts = (part for group in ours for part in group.parts(setup.store) if part.source in sources and part.records)
    has_records = False
    for part in parts:
        cells, has_records = part.cells(column), True
        if cells.size != len(_NULL) * part.records or bytes(cells.read(setup.store).values) != _NULL * part.records:
            return False
    return has_records


def refuse_absent_columns(build: Build, groups: Sequence[Group]) -> None:
    for use in build.operations:
        for column in use.operator.source_columns if use.operator.needs_columns else ():
            if is_absent(build, groups, column, use.sources):
                raise build.origin.error(f"{use.key}.column", f"no record that was read has {_named(column)}")


def absent_columns(setup: Setup, groups: Sequence[Group]) -> Iterator[str]:
    """Notes for the summary."""
    asked = [(f"{use.key}.columns", use.operator.source_columns, use.sources) for use in setup.operations]
    for key, columns, sources in [*asked, ("carry", setup.recipe.carry, setup.recipe.source_numbers(None))]:
        for column in columns:
            if is_absent(setup, groups, column, sources):
                yield f"{key}: no record has {_named(column)}."


def _named(column: SourceColumn) -> str:
    return f"a value in the column {column!r}. Check its spelling; one inside an object is a path, such as meta.url"
