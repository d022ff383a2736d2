"""How an operator names the columns of a part, and the batch in which it is given them.

An operator's own columns start with a dot: VALUE, which is the dot alone, or a name such as `.words`. Later operators
read them by its name, as `quality` or `quality.words`. Every part also has the columns that start with `record/`.

A part keeps such a column under the operator's key in the recipe, as `process.2.words`, since two may share a name.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeAlias

from tokenmill.core.ragged import Array, Ragged, Texts
from tokenmill.core.runtime import Device
from tokenmill.core.settings import SourceColumn
from tokenmill.core.storage.store import Store
from tokenmill.core.storage.texts import TextColumn
from tokenmill.engine.part import Origins, Received

VALUE = "."
"""An operator's main result for each record, such as its score. It is numbers, or `Texts`."""
SCORE = ".score"
"""How sure an operator is of a VALUE that is text."""
CHANGED = ".changed"
"""1 for each record that an operator has rewritten."""
EMPTIED = ".emptied"
"""1 for each record of which an operator has left a field only white space. It comes with TEXT, unasked."""
MEETS = ".meets"
"""For an operator with `when`: 1 for each record that it is for."""
OUTRANKED, CUT = ".outranked", ".cut"
"""What a `Ranking` adds: 1 for each record that it does not keep; and a list of the part's records that are the last to
be kept, each as its row, how many were ranked with it, and how many of those are kept."""

TEXT = "record/text"
"""The text fields that the operator applies to, as a list with one `Texts` for each."""
IN_TRAIN = "record/in train"
"""True for each record that goes to the train split."""
RECEIVED = "record/received"
"""For an operator that compares records: the rows that its shuffle has sent back to this part."""
DIALOGUE, IDENTITY, LOSS_MASK = "record/dialogue", "record/identity", "record/loss mask"
"""Views of one field, named by `view_of`. A chat field has the first two: its text without the system messages, and a
text that is equal for conversations which teach the same. A field of given ids has the last."""


class Cell(NamedTuple):
    """A column that the recipe names, as JSON texts: an earlier operator's, or else the source's.

    If it is `required`, some record must have it. `key` is the operator's key that names it.
    """

    column: SourceColumn
    required: bool = False
    key: str = "column"


ColumnName: TypeAlias = str | Cell
Columns: TypeAlias = Mapping[str, Array | Ragged | Sequence[Texts]]


class StoredColumn(Protocol):
    def read(self, store: Store) -> Any: ...


def view_of(field: str, view: str) -> str:
    return f"{view} of {field}"


def name_in_part(recipe_key: str, name: ColumnName) -> str:
    """What a part calls a column that is named by the operator at this key of the recipe."""
    if isinstance(name, Cell):
        return cells_of(name.column)
    if name == VALUE:
        return recipe_key
    return recipe_key + name if name.startswith(".") else name


def is_of_another_operator(name: str) -> bool:
    return not name.startswith((".", "record/"))


def cells_of(column: SourceColumn) -> str:
    """What a part calls a column of the source."""
    return f"cells/{column!r}"


def name_in_batch(name: ColumnName) -> str:
    return cells_of(name.column) if isinstance(name, Cell) else name


def joined(fields: Sequence[Texts]) -> Texts:
    """Each record's text fields, joined by newlines."""
    if len(fields) == 1:
        return fields[0]
    return Texts.from_bytes(list(map(b"\n".join, zip(*(texts.rows() for texts in fields), strict=True))))


@dataclass(frozen=True, eq=False)
class Batch:
    """Some records of one part, with the columns that an operator has declared. Each is fetched when it is asked for.

    `batch[name]` gives a column, with one entry for each of these records. `rows` has their rows in the part.
    """

    store: Store
    texts: Sequence[TextColumn]
    columns: Mapping[str, StoredColumn]
    rows: Array
    records_in_part: int
    origins: Origins
    recipe_key: str
    device: Device = "cpu"
    processes: int = 1
    """How many processes the operator may keep busy."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: ColumnName) -> Any:
        if name == TEXT:
            return self.fields
        column = self.columns[name_in_batch(name)]
        return column.read(self.store) if isinstance(column, Received) else self.narrowed(column.read(self.store))

    @cached_property
    def fields(self) -> list[Texts]:
        return [self.narrowed(column.read(self.store)) for column in self.texts]

    @cached_property
    def text(self) -> Texts:
        return joined(self.fields)

    def narrowed(self, column: Any) -> Any:
        """The entries for this batch, from a column of the whole part."""
        if len(self) == self.records_in_part:
            return column
        return column.take(self.rows) if isinstance(column, Ragged) else column[self.rows]

    def origin(self, position: int) -> str:
        """The file and line of the record at this position in the batch."""
        return self.origins.of(self.rows[position], self.store)


@dataclass(frozen=True)
class Rule:
    """Keeps the records whose value in a column is within the bounds. NaN is within none."""

    column: str = VALUE
    min: float | None = None
    max: float | None = None
    name: str = ""
    """Tells an operator's rules apart. A record is then dropped as `operator.rule`."""
    shows_value: bool = True
    """Whether the list of dropped records gives the value. A mere flag tells nothing."""
    is_quota: bool = False
    """Whether the recipe says how many records it is to drop, so that no number of them is a surprise."""

    def reason(self, operator_name: str) -> str:
        return f"{operator_name}.{self.name}" if self.name else operator_name


class Ranking(NamedTuple):
    """Keeps a share of the records that have a VALUE, in the whole corpus. See `stages/rank.py`."""

    share: float
    highest_first: bool
