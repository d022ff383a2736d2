"""A condition: some tests of one column's cells, as `where` and `when` have them.

An absent cell passes only `not_in`. A table has only strings, so "3" counts as 3, and "true" as true. Each record's
value is its cell's number, or NaN if it fails another test. Numeric bounds are then only a threshold.
"""

import math
import re
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from tokenmill.core.errors import InputError
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array
from tokenmill.core.settings import SourceColumn, as_list, check_bounds
from tokenmill.engine.keys import key_of, library_version
from tokenmill.operators import dates
from tokenmill.operators.cells import each_cell, number_in, plain_numbers
from tokenmill.operators.columns import Batch, Cell
from tokenmill.operators.patterns import Pattern, is_found

_LARGEST_EXACT = 2**53


def _bound(value: object) -> object:
    if isinstance(value, str) and dates.is_other_date(value):
        raise ValueError(f"{value!r:.40} is no ISO date. Write a date like 2024-01-31, or 2024-01-31 12:00")
    if isinstance(value, str) and number_in(value) is None:
        return value
    if (number := number_in(value)) is None or not abs(number) < math.inf:
        raise ValueError("this is no bound. Give a number, or text such as a date")
    return number


def _values(value: object) -> object:
    for item in (listed := as_list(value)):
        if not isinstance(item, str | int | float):
            raise ValueError(f"{item!r:.40} is not a string, a number or a boolean. An absent cell passes only not_in")
    return listed


Bound = Annotated[int | float | str, BeforeValidator(_bound)]
Values = Annotated[tuple[Any, ...], BeforeValidator(_values), Field(min_length=1)]


def _spelling(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _cell_forms(cell: object) -> list[tuple[str, object]]:
    """A cell is among some values if it shares a form with one."""
    forms: list[tuple[str, object]] = [("text", _spelling(cell))]
    if isinstance(cell, str):
        return [*forms, ("whole", number_in(cell)), ("boolean", cell.lower()), ("time", dates.moment(cell))]
    return [*forms, ("boolean", _spelling(cell)) if isinstance(cell, bool) else ("number", cell)]


def _value_forms(value: object) -> list[tuple[str, object]]:
    """A string is equal only as it is written, so that the id "007" is not "7", nor the version "1.10" `1.1`.

    Only a plain whole number, such as `7` or `7.0`, is also equal to a string that spells it otherwise.
    """
    forms: list[tuple[str, object]] = [("text", _spelling(value))]
    if isinstance(value, str):
        return [*forms, ("time", time)] if (time := dates.moment(value)) else forms
    if isinstance(value, bool):
        return [("boolean", _spelling(value))]
    is_plain = re.fullmatch(r"-?(0|[1-9]\d*)(\.0)?", str(value))
    return [*forms, ("number", value), *([("whole", value)] if is_plain else [])]


class Condition(Frozen):
    model_config = ConfigDict(serialize_by_alias=True)

    column: SourceColumn
    min: Bound | None = None
    max: Bound | None = None
    among: Annotated[Values | None, Field(alias="in")] = None
    not_in: Values | None = None
    matches: Pattern | None = None

    @model_validator(mode="after")
    def _keeps_something(self) -> Self:
        if None not in (self.min, self.max) and isinstance(self.min, str) != isinstance(self.max, str):
            raise ValueError("one of min and max is a number, and the other is text. Make them alike")
        low, high = self._limits
        bounds: Any = low[: len(high)] if isinstance(low, str) and high else low, high
        check_bounds(*bounds)
        return self

    @property
    def can_fail(self) -> bool:
        """Whether a cell can fail the run, by being slow to match, or by its date. One that is dropped must not."""
        return bool(self.matches) or self._compares_dates

    def values(self, batch: Batch) -> Array:
        """The `value_of` each record's cell."""
        has_only_bounds = self.bounds != (None, None) and not (self.among or self.not_in or self.matches)
        if has_only_bounds and (numbers := plain_numbers(batch, Cell(self.column))) is not None:
            return numbers
        return each_cell(batch[Cell(self.column)], self.value_of, np.float64)

    def key(self) -> str:
        return key_of(self.model_dump(mode="json"), self.details())

    def details(self) -> dict[str, Any]:
        """What decides the `values`, beyond its keys as JSON and the numeric bounds."""
        bounds = [self.min, self.max] if self.bounds == (None, None) else "numbers"
        spellings = [list(map(str, values or ())) for values in (self.among, self.not_in)]
        return {"bounds": bounds, "spellings": spellings, "regex": library_version("regex") if self.matches else None}

    @cached_property
    def _compares_dates(self) -> bool:
        given = [bound for bound in (self.min, self.max) if bound is not None]
        return bool(given) and all(isinstance(bound, str) and dates.period(bound) for bound in given)

    @cached_property
    def _limits(self) -> tuple[Any, Any]:
        """`min` and `max`, as they are compared."""
        low, high = (dates.period(str(one)) if self._compares_dates else one for one in (self.min, self.max))
        return low, high

    @cached_property
    def bounds(self) -> tuple[float | None, float | None]:
        """The bounds, if they are numbers that a float holds. Others are tested with the cell itself."""
        if any(isinstance(one, str) or (isinstance(one, int) and abs(one) >= _LARGEST_EXACT) for one in self._limits):
            return None, None
        return self._limits

    @cached_property
    def _lookups(self) -> list[frozenset[tuple[str, object]]]:
        lists = self.among or (), self.not_in or ()
        return [frozenset(form for value in values for form in _value_forms(value)) for values in lists]

    def value_of(self, cell: Any) -> float:
        """NaN for a cell that fails, whatever the numeric bounds are. Without those, one that passes gives 0."""
        if ((cell is None or isinstance(cell, dict)) and not self.not_in) or not self._passes(cell):
            return math.nan
        if self.bounds == (None, None):
            return 0 if self._is_within_limits(cell) else math.nan
        return math.nan if (number := number_in(cell)) is None else float(str(number))

    def _passes(self, cell: Any) -> bool:
        """A list is `in` some values, or `matches`, if any of its items does."""
        items = [item for item in as_list(cell) if isinstance(item, str | int | float)]
        wanted, unwanted = self._lookups
        forms = [form for item in items for form in _cell_forms(item)] if wanted or unwanted else []
        if (wanted and wanted.isdisjoint(forms)) or not unwanted.isdisjoint(forms):
            return False
        return self.matches is None or any(is_found(self.matches, _spelling(item)) for item in items)

    def _is_within_limits(self, cell: Any) -> bool:
        """A text is within a `max` that it starts with, so `2020-05` holds all of May."""
        low, high = self._limits
        if low is None and high is None:
            return True
        if not isinstance(high if low is None else low, str):
            number = number_in(cell)
            return number is not None and (low is None or number >= low) and (high is None or number <= high)
        if not isinstance(cell, str) or (text := self._date_in(cell) if self._compares_dates else cell) is None:
            return False
        return (low is None or text >= low) and (high is None or text[: len(high)] <= high)

    def _date_in(self, cell: str) -> str | None:
        """What only starts like a date, as the week `2024-18` does, is compared as it is written."""
        if time := dates.moment(cell):
            return time
        if dates.is_other_date(cell):
            raise InputError(
                f"{cell!r:.40} in the column {self.column} is no ISO date. Write it like 2024-01-31, or test it with "
                "`matches` in place of min and max"
            )
        return cell if re.match(r"\d{4}(-|$)", cell) else None
