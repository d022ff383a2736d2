"""The columns that a recipe names. Each is a source's, or what an earlier operator has measured, and is read as JSON.

An operator's column is stored as numbers or as plain text. `Measures` shows it as cells, and copies nothing.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from tokenmill.core.errors import InputError, RecordError
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, Texts
from tokenmill.core.settings import SourceColumn, Spelt
from tokenmill.core.storage.columns import ArrayColumn
from tokenmill.core.storage.store import Store
from tokenmill.core.storage.texts import TextColumn
from tokenmill.engine.masks import KEPT, Mask, first_reasons
from tokenmill.engine.part import Part
from tokenmill.operators.columns import MEETS, Batch, Cell, cells_of, name_in_batch, name_in_part

NULL = b"null"
CLASS = ".class"
"""For an operator with `by`: a uint64 for each record, which is equal where that column is."""
_NUMBER = re.compile(r"\s*[-+]?(?:[0-9]+(?P<point>\.[0-9]*)?|(?P<fraction>\.[0-9]+))(?P<power>[eE][-+]?[0-9]+)?\s*")
_LONGEST_NUMBER = 100
_DECODER = msgspec.json.Decoder(float_hook=Spelt)
_NUMBERS = msgspec.json.Decoder(list[float | None])


class Writer(NamedTuple):
    """An operator that writes a named column: its key in the recipe, and what it calls that column itself."""

    recipe_key: str
    column: str


class Measure(Frozen):
    """One operator's column. It holds for the records that these masks keep."""

    column: ArrayColumn | TextColumn
    given: tuple[Mask, ...]

    def rows(self, records: int, store: Store) -> Array:
        return np.flatnonzero(first_reasons(self.given, records, store) == KEPT)


class Measures(Frozen):
    """What the operators of one name have measured. A record has the value of the last that was given it, or null.

    NaN and the empty text are null too.
    """

    measures: tuple[Measure, ...]
    records: int

    def read(self, store: Store) -> Texts:
        cells = np.full(self.records, NULL, object)
        for measure in self.measures:
            if len(rows := measure.rows(self.records, store)):
                values = measure.column.read(store)
                if isinstance(values, Texts):
                    cells[rows] = [msgspec.json.encode(text or None) for text in values.take(rows).strings()]
                else:
                    cells[rows] = msgspec.json.encode(values[rows].tolist())[1:-1].split(b",")
        return Texts.from_bytes(cells.tolist())

    def numbers(self, store: Store) -> Array | None:
        """The same as floats, with NaN for null. None if they are not stored as numbers."""
        numbers = np.full(self.records, np.nan)
        for measure in self.measures:
            if isinstance(measure.column, TextColumn):
                return None
            rows = measure.rows(self.records, store) if measure.given else slice(None)
            numbers[rows] = measure.column.read(store)[rows]
        return numbers


def when_of(part: Part, recipe_key: str) -> tuple[Mask, ...]:
    """A mask that keeps the records which meet an operator's `when`, if it has that."""
    column = part.columns.get(name_in_part(recipe_key, MEETS))
    return (Mask(reason="when", column=column, min=1),) if isinstance(column, ArrayColumn) else ()


def cells_in(
    part: Part, column: SourceColumn, writers: Sequence[Writer], *, of_dropped: bool = False
) -> TextColumn | Measures:
    """A named column of a part. Without writers it is the source's.

    Only `of_dropped` makes it null for the records that were dropped before its operator. Whoever ignores those is
    better off without, since it then depends on no threshold.
    """
    if not writers:
        return part.column(cells_of(column), TextColumn)
    measures = []
    for writer in writers:
        if stored := part.columns.get(name_in_part(*writer)):
            earlier = part.masks[: part.visits[writer.recipe_key].first_mask] if of_dropped else ()
            given = (*earlier, *when_of(part, writer.recipe_key))
            measures.append(Measure.model_validate({"column": stored, "given": given}))
    return Measures(measures=tuple(measures), records=part.records)


def number_in(value: object) -> int | float | None:
    """The number that a decoded cell is, or spells."""
    if isinstance(value, str) and len(value) < _LONGEST_NUMBER and (spelt := _NUMBER.fullmatch(value)):
        return float(value) if any(spelt.groups()) else int(value)
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


def plain_numbers(batch: Batch, cell: Cell) -> Array | None:
    """A column as floats, with NaN for null, if it holds nothing else. This is much quicker than decoding each cell."""
    column = batch.columns[name_in_batch(cell)]
    if isinstance(column, Measures) and (numbers := column.numbers(batch.store)) is not None:
        narrowed: Array = batch.narrowed(numbers)
        return narrowed
    cells = batch[cell]
    listed = np.insert(cells.values, cells.offsets[1:-1], ord(","))
    try:
        return np.array(_NUMBERS.decode(b"".join([b"[", listed.data, b"]"])), np.float64)
    except msgspec.ValidationError:
        return None


def each_cell(cells: Texts, function: Callable[[Any], Any], dtype: Any) -> Array:
    """A function of each decoded cell. It is called once for equal ones, and its InputError blames the first."""
    rows = cells.rows()
    known = dict.fromkeys(rows)
    for cell in known:
        try:
            known[cell] = function(_DECODER.decode(cell))
        except InputError as error:
            raise RecordError(rows.index(cell), str(error)) from None
    return np.fromiter(map(known.__getitem__, rows), dtype, len(rows))


def classes_of(cells: Texts) -> Array:
    """The column CLASS. A table has only strings, so "3" is the same as 3, and as 3.0. Null is a value of its own."""

    def hashed(value: Any) -> int:
        plain = int(value) if isinstance(value, float) and value.is_integer() else value
        if isinstance(plain, str | int | float):
            return xxh3_64_intdigest((str(plain).lower() if isinstance(plain, bool) else str(plain)).encode())
        return xxh3_64_intdigest(msgspec.json.encode(plain, enc_hook=str, order="sorted"), 1)

    return each_cell(cells, hashed, np.uint64)
