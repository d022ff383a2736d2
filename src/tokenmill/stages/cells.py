"""The columns that a recipe reads beside its fields. A record may lack one, but if all do, its name may be wrong."""

from collections.abc import Iterable, Iterator

from tokenmill.core.settings import SourceColumn
from tokenmill.core.storage.store import Store
from tokenmill.engine.group import Collection
from tokenmill.engine.part import from_source
from tokenmill.stages.build import Build
from tokenmill.stages.parts import LoadedPart

_NULL = b"null"


def refuse_absent_columns(build: Build, parts: Collection[LoadedPart]) -> None:
    for operation in build.schema.operations:
        for cell in operation.cells:
            if cell.required and _is_absent(cell.column, parts, operation.sources, build.store):
                problem = f"no record that was read has {_named(cell.column)}"
                raise build.origin.error(f"{operation.recipe_key}.column", problem)


def absent_columns(build: Build, parts: Collection[LoadedPart]) -> Iterator[str]:
    """Notes for the summary."""
    asked = [
        (f"{operation.recipe_key}.columns", cell.column, operation.sources)
        for operation in build.schema.operations
        for cell in operation.cells
    ]
    asked += [("carry", column, build.recipe.source_numbers(None)) for column in build.recipe.carry]
    for key, column, sources in asked:
        if _is_absent(column, parts, sources, build.store):
            yield f"{key}: no record has {_named(column)}."


def _is_absent(column: SourceColumn, parts: Collection[LoadedPart], sources: frozenset[int], store: Store) -> bool:
    """Whether some sources have records, and none with the column. As a rule, the first part settles it."""
    candidates: Iterable[LoadedPart] = parts.having(map(from_source, sources))
    has_records = False
    for part in (part for part in candidates if part.source in sources and part.records):
        cells, has_records = part.cells(column), True
        if cells.size != len(_NULL) * part.records or bytes(cells.read(store).values) != _NULL * part.records:
            return False
    return has_records


def _named(column: SourceColumn) -> str:
    return f"a value in the column {column!r}. Check its spelling; one inside an object is a path, such as meta.url"
