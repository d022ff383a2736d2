"""The columns that a recipe names beside its fields. Each must come from the sources or from an operator, not both.

A record may lack a source's column, but if all do, the recipe is wrong.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tokenmill.core.errors import InputError, nearest
from tokenmill.core.settings import SourceColumn
from tokenmill.core.storage.store import Store
from tokenmill.engine.group import Collection
from tokenmill.engine.part import from_source
from tokenmill.operators.cells import NULL, Writer
from tokenmill.recipe.schema import Schema
from tokenmill.stages.build import Build
from tokenmill.stages.parts import LoadedPart


class _Use(NamedTuple):
    """A column that the recipe names at some key, for some sources."""

    key: str
    column: SourceColumn
    sources: frozenset[int]
    writers: Sequence[Writer]
    required: bool


def _uses(schema: Schema) -> Iterator[_Use]:
    for operation in schema.operations:
        for cell in operation.cells:
            key, writers = f"{operation.recipe_key}.{cell.key}", operation.writers_of(cell)
            yield _Use(key, cell.column, operation.sources, writers, cell.required)
    for column, writers in schema.carried.items():
        yield _Use("carry", column, schema.recipe.source_numbers(None), writers, required=False)
    if (by := schema.recipe.split_by) is not None:
        yield _Use("split_by", by, schema.recipe.source_numbers(None), (), required=True)


class Clash(NamedTuple):
    """An operator's column that the recipe reads, and the message for one of these sources that has it too."""

    column: SourceColumn
    sources: tuple[int, ...]
    message: str


def clashes(build: Build) -> tuple[Clash, ...]:
    def clash(use: _Use) -> Clash:
        writer = use.writers[-1].recipe_key
        problem = f"{use.column!r} is a column both of the source and of {writer}. Give that operator another `name`"
        return Clash(use.column, tuple(sorted(use.sources)), str(build.origin.error(use.key, problem)))

    return tuple(clash(use) for use in _uses(build.schema) if use.writers)


def refuse_clashes(part: LoadedPart, possible: Sequence[Clash], store: Store) -> None:
    for clash in possible:
        if part.source in clash.sources and _has(part, clash.column, store):
            raise InputError(clash.message)


def refuse_absent_columns(build: Build, parts: Collection[LoadedPart], *, is_sample: bool = False) -> None:
    """It loads parts only until it has seen each column.

    A sample may lack a rare column, unless an operator tests that, or it is named after an operator.
    """
    measured = {name: one.recipe_key for one in build.schema.operations for name in one.measures}
    owners = {name.partition(".")[0] for name in measured}
    for use in _uses(build.schema):
        is_required = not is_sample or use.required or str(use.column).partition(".")[0] in owners
        if is_required and _is_absent(use, parts, build.store):
            raise build.origin.error(use.key, f"no record that was read has {_named(use.column, measured)}")


def absent_columns(build: Build, parts: Collection[LoadedPart]) -> Iterator[str]:
    """Notes for the preview of a sample."""
    measured = {name: one.recipe_key for one in build.schema.operations for name in one.measures}
    for use in _uses(build.schema):
        if _is_absent(use, parts, build.store):
            yield f"{use.key}: no record has {_named(use.column, measured)}."


def _is_absent(use: _Use, parts: Collection[LoadedPart], store: Store) -> bool:
    """Whether some sources have records, and none with the column. As a rule, the first part settles it."""
    candidates: Iterable[LoadedPart] = () if use.writers else parts.having(map(from_source, use.sources))
    has_records = False
    for part in (part for part in candidates if part.source in use.sources and part.records):
        if _has(part, use.column, store):
            return False
        has_records = True
    return has_records


def _has(part: LoadedPart, column: SourceColumn, store: Store) -> bool:
    cells = part.cells(column)
    return cells.size != len(NULL) * part.records or bytes(cells.read(store).values) != NULL * part.records


def _named(column: SourceColumn, measured: dict[str, str]) -> str:
    """`measured` has the key of the operator that writes each column."""
    remedy = "Check its spelling; one inside an object is a path, such as meta.url"
    if column in measured:
        remedy = f"{measured[str(column)]} writes it only later. Move that operator up"
    elif guess := nearest(str(column), list(measured)):
        remedy = f"Did you mean {guess}, which {measured[guess]} writes?"
    return f"a value in the column {column!r}. {remedy}"
