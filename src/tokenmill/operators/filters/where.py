"""`where`: keeps the records whose cell in a column of the source passes some tests. An absent cell passes none.

A table has only strings, so "3" counts as 3, and "true" as true. Each record's value is its cell's number, or NaN
if it fails another test. Numeric bounds are then only a threshold.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from tokenmill.core.blocks import Block, Quoted, Section, Table
from tokenmill.core.display import plural, shorten
from tokenmill.core.errors import InputError, RecordError
from tokenmill.core.settings import SourceColumn, as_list, check_bounds
from tokenmill.engine.keys import library_version
from tokenmill.operators.base import Operator
from tokenmill.operators.columns import VALUE, Batch, Cell, Columns, Rule
from tokenmill.operators.evidence import Evidence
from tokenmill.operators.patterns import Pattern, is_found
from tokenmill.operators.sections import distribution, drop_blocks

_NUMBER = re.compile(r"\s*[-+]?(?:[0-9]+(?P<point>\.[0-9]*)?|(?P<fraction>\.[0-9]+))(?P<power>[eE][-+]?[0-9]+)?\s*")
_LONGEST_NUMBER = 100
_VALUES_SHOWN = 8
_VALUES_COUNTED = 100_000


def _number(value: object) -> int | float | None:
    if isinstance(value, str) and len(value) < _LONGEST_NUMBER and (spelt := _NUMBER.fullmatch(value)):
        return float(value) if any(spelt.groups()) else int(value)
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


def _bound(value: object) -> object:
    if isinstance(value, str) and _number(value) is None:
        return value
    if (number := _number(value)) is None or not abs(number) < math.inf:
        raise ValueError("this is no bound. Give a number, or text such as a date")
    return number


def _values(value: object) -> object:
    for item in (listed := as_list(value)):
        if not isinstance(item, str | int | float):
            raise ValueError(f"{item!r:.40} is not a string, a number or a boolean. An absent cell always fails")
    return listed


Bound = Annotated[int | float | str, BeforeValidator(_bound)]
Values = Annotated[tuple[Any, ...], BeforeValidator(_values), Field(min_length=1)]


def _is_among(cell: object, values: frozenset[tuple[type, object]]) -> bool:
    """Two strings are equal only as they are written, so that the id "007" is not "7"."""
    if isinstance(cell, str):
        return not values.isdisjoint([(str, cell), (float, _number(cell)), (bool, cell.lower())])
    if isinstance(cell, bool):
        return not values.isdisjoint([(bool, str(cell).lower()), (str, str(cell).lower())])
    return not values.isdisjoint([(float, cell), (str, str(cell))])


def _lookup(values: Iterable[object]) -> frozenset[tuple[type, object]]:
    return frozenset(
        (bool, str(value).lower()) if isinstance(value, bool) else (str if isinstance(value, str) else float, value)
        for value in values
    )


class Where(Operator):
    model_config = ConfigDict(serialize_by_alias=True)

    version = 1
    thresholds = frozenset({"min", "max"})

    kind: Literal["where"] = "where"
    column: SourceColumn
    min: Bound | None = None
    max: Bound | None = None
    among: Annotated[Values | None, Field(alias="in")] = None
    not_in: Values | None = None
    matches: Pattern | None = None

    @model_validator(mode="after")
    def _keeps_something(self) -> Self:
        bounds: Any = self.min, self.max
        if None not in bounds and isinstance(self.min, str) != isinstance(self.max, str):
            raise ValueError("one of min and max is a number, and the other is text. Make them alike")
        check_bounds(*bounds)
        return self

    def reads(self) -> list[Cell]:
        return [Cell(self.column, required=True)]

    def skips_dropped(self) -> bool:
        """A record that is dropped already must not fail the run by being slow to match."""
        return bool(self.matches)

    def compute(self, batch: Batch) -> Columns:
        cells = batch[Cell(self.column)].strings()
        known: dict[str, float] = {}
        for position, cell in enumerate(cells):
            if cell not in known:
                try:
                    known[cell] = self.value_of(msgspec.json.decode(cell))
                except InputError as error:
                    raise RecordError(position, str(error)) from None
        return {VALUE: np.array([known[cell] for cell in cells], np.float64)}

    def rules(self) -> list[Rule]:
        low, high = self._bounds
        return [Rule(min=low, max=high)]

    @cached_property
    def _bounds(self) -> tuple[float | None, float | None]:
        """The bounds, if they are numbers. Bounds that are text are tested with the cell itself."""
        low, high = (None if isinstance(bound, str) else bound for bound in (self.min, self.max))
        return low, high

    @cached_property
    def _lookups(self) -> tuple[frozenset[tuple[type, object]], ...]:
        return _lookup(self.among or ()), _lookup(self.not_in or ())

    def keyed(self) -> dict[str, Any]:
        bounds = [self.min, self.max] if self._bounds == (None, None) else "numbers"
        return super().keyed() | {"bounds": bounds, "regex": library_version("regex") if self.matches else None}

    def value_of(self, cell: Any) -> float:
        """NaN for a cell that fails, whatever the numeric bounds are. Without those, one that passes gives 0."""
        if cell is None or isinstance(cell, dict) or not self._passes(cell):
            return math.nan
        if self._bounds == (None, None):
            return 0
        return math.nan if (number := _number(cell)) is None else float(str(number))

    def _passes(self, cell: Any) -> bool:
        """A list is `in` some values, or `matches`, if any of its items does."""
        items = [item for item in as_list(cell) if isinstance(item, str | int | float)]
        wanted, unwanted = self._lookups
        if isinstance(self.min, str) and not (isinstance(cell, str) and cell >= self.min):
            return False
        if isinstance(self.max, str) and not (isinstance(cell, str) and cell[: len(self.max)] <= self.max):
            return False
        if wanted and not any(_is_among(item, wanted) for item in items):
            return False
        if unwanted and any(_is_among(item, unwanted) for item in items):
            return False
        spelt = (item if isinstance(item, str) else msgspec.json.encode(item).decode() for item in items)
        return self.matches is None or any(is_found(self.matches, text) for text in spelt)

    def section(self, evidence: Evidence) -> Section:
        blocks: Sequence[Block] = ()
        if self._bounds != (None, None):
            blocks = distribution(evidence, f"The column {self.column}")
        if not blocks:
            _, *samples = drop_blocks(evidence, "")
            blocks = [self._commonest(evidence), *samples]
        return Section(evidence.section_key, f"Column: {evidence.name}", blocks)

    def _commonest(self, evidence: Evidence) -> Table:
        counts, sampled = Counter[tuple[str, str]](), evidence.for_chart()
        for passage in sampled:
            cells, dropped = passage.read(Cell(self.column)), set(passage.dropped(evidence.name))
            rows = passage.reaching()[: _VALUES_COUNTED // len(sampled)].tolist()
            counts.update((cells.string(row), "dropped" if row in dropped else "kept") for row in rows)
        commonest = sorted(counts.items(), key=lambda item: (-item[1], item[0][1]))[:_VALUES_SHOWN]  # dropped first
        lines = [(Quoted(shorten(cell, 120)), fate, count) for (cell, fate), count in commonest]
        caption = f"The commonest cells of {self.column}, in {plural(counts.total(), 'record')}."
        return Table(["Cell", "is", "records"], lines, caption)
