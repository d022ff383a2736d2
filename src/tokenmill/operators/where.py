"""`where`: keeps the records whose cell in a column of the source passes some tests. An absent cell passes none.

A table has only strings, so "3" counts as 3, and "true" as true. One step gives each record its cell's number, or NaN
if it fails another test. Numeric bounds are then only a threshold.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from tokenmill.core.blocks import Block, Quoted, Section, Table
from tokenmill.core.display import plural, shorten
from tokenmill.core.errors import InputError
from tokenmill.core.settings import SourceColumn, as_list, check_bounds
from tokenmill.core.storage.columns import ArrayColumn, TextColumn
from tokenmill.core.storage.store import Store
from tokenmill.engine.part import Part
from tokenmill.engine.performer import Performer
from tokenmill.engine.results import Origins
from tokenmill.engine.selection import Threshold
from tokenmill.engine.step import Step
from tokenmill.engine.subset import Select, Subset
from tokenmill.operators.base import Operation, Operator
from tokenmill.operators.distribution import distribution, passages
from tokenmill.operators.examples import drop_blocks
from tokenmill.operators.patterns import Pattern, is_found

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
    needs_columns = True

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

    @property
    def source_columns(self) -> tuple[SourceColumn, ...]:
        return (self.column,)

    @cached_property
    def _bounds(self) -> tuple[float | None, float | None]:
        """Those that are numbers."""
        low, high = (None if isinstance(bound, str) else bound for bound in (self.min, self.max))
        return low, high

    @cached_property
    def _lookups(self) -> tuple[frozenset[tuple[type, object]], ...]:
        return _lookup(self.among or ()), _lookup(self.not_in or ())

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"bounds": [self.min, self.max] if self._bounds == (None, None) else "numbers"}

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

    def apply(self, use: Operation, parts: Iterable[Part], steps: Performer) -> Iterator[Part]:
        for part in parts:
            about, subset = part.about(use.name), Subset()
            if self.matches:  # a record that is dropped must not fail the run by being slow to match
                subset = steps.perform(Select(**about, masks=part.masks, records=part.records))
            step = JudgeCells(
                **about,
                libraries=("regex",) if self.matches else (),
                operator=self,
                cells=part.cells(self.column),
                subset=subset,
                origins=part.origins,
                recipe_key=use.key,
            )
            column, (low, high) = steps.perform(step), self._bounds
            is_local = not (self.matches and use.follows_comparison)
            mask = Threshold(reason=use.name, phase=use.phase, local=is_local, column=column, min=low, max=high)
            yield part.with_columns({use.key: column}).with_mask(mask)

    def section(self, use: Operation, parts: Sequence[Part], tally: Counter[str]) -> Section:
        blocks: Sequence[Block] = ()
        if self._bounds != (None, None):
            blocks = distribution(use, parts, self._bounds, f"The column {self.column}").blocks
        if not blocks:
            blocks = [self._commonest(use, parts), *drop_blocks(use, parts, tally, "")[1:]]
        return Section(use.section_key, f"Column: {use.name}", blocks)

    def _commonest(self, use: Operation, parts: Sequence[Part]) -> Table:
        counts, sampled = Counter[tuple[str, str]](), passages(use, parts)
        for passage in sampled:
            cells, dropped = passage.part.cells(self.column).read(passage.part.store), set(passage.dropped(use.name))
            records = passage.reaching()[: _VALUES_COUNTED // len(sampled)].tolist()
            counts.update((cells.string(record), "dropped" if record in dropped else "kept") for record in records)
        commonest = sorted(counts.items(), key=lambda item: (-item[1], item[0][1]))[:_VALUES_SHOWN]  # dropped first
        rows = [(Quoted(shorten(cell, 120)), fate, count) for (cell, fate), count in commonest]
        caption = f"The commonest cells of {self.column}, in {plural(counts.total(), 'record')}."
        return Table(["Cell", "is", "records"], rows, caption)


class JudgeCells(Step[ArrayColumn]):
    stage = "process"
    version = 1
    result = ArrayColumn
    unkeyed = frozenset({"operator", "origins", "recipe_key"})

    operator: Where
    cells: TextColumn
    subset: Subset
    origins: Origins
    recipe_key: str

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"operator": self.operator.keyed()}

    def run(self, store: Store) -> ArrayColumn:
        cells = self.cells.read(store).strings()
        values, known = np.full(len(cells), np.nan), dict[str, float]()
        for record in self.subset.numbers(len(cells), store).tolist():
            if (cell := cells[record]) not in known:
                try:
                    known[cell] = self.operator.value_of(msgspec.json.decode(cell))
                except InputError as error:
                    raise InputError(f"{self.origins.of(record, store)}: {self.recipe_key}: {error}") from None
            values[record] = known[cell]
        return ArrayColumn(file=store.keep_arrays(values=values))

    def guess(self, store: Store) -> ArrayColumn:
        return ArrayColumn(file=self.unknown_file())
