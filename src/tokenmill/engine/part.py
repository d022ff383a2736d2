"""A part: some tens of megabytes of one source's records, as a table of named columns in the store.

A record is identified by its part and its row, and it keeps that row through every stage. Nothing is taken out of a
part: a stage returns it with columns added or replaced, and with masks that say which records are to be dropped.
"""

from collections.abc import Mapping
from typing import Any, Self, TypeAlias, TypeVar, cast

import numpy as np

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array
from tokenmill.core.storage.columns import ArrayColumn, RaggedColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.core.storage.texts import TextColumn
from tokenmill.engine.masks import Mask
from tokenmill.engine.splits import Selection, Splitting

PartColumn: TypeAlias = TextColumn | ArrayColumn | RaggedColumn
C = TypeVar("C", TextColumn, ArrayColumn, RaggedColumn)
P = TypeVar("P", bound="Part")

RECORDS, BAD_RECORDS, BYTES = "records", "bad records", "bytes"
"""Names in a part's `totals`."""


def from_source(source: int) -> str:
    """The name under which `totals` counts the parts of a source."""
    return f"parts of source {source}"


def records_of(source: int) -> str:
    """The name under which `totals` counts the good records of a source."""
    return f"records of source {source}"


class Origins(Frozen):
    """Where a part's records come from. Several records may come from one line.

    A part is read from `pieces` of files, each given by its file's name and its first line. An archive is followed by
    its members, which count as pieces. `file` has each record's `piece`, and its `line` within that piece.
    """

    pieces: tuple[tuple[str, int], ...]
    file: File

    def of(self, row: int, store: Store) -> str:
        """A record's origin, as `file:line`."""
        origins = store.read_arrays(self.file)
        return self.at(origins["piece"][row], origins["line"][row])

    def at(self, piece: int, line: int) -> str:
        name, first_line = self.pieces[piece]
        return f"{name}:{first_line + line}"

    def places(self, rows: Array, store: Store) -> tuple[Array, Array]:
        """Some records' pieces, and their lines counted from the start of the file."""
        origins = store.read_arrays(self.file)
        pieces = origins["piece"][rows]
        first_lines = np.array([first_line for _, first_line in self.pieces], np.int64)
        return pieces, first_lines[pieces] + origins["line"][rows]


class Rejects(Frozen):
    """The records that were left out when a part was read. They have no row in it.

    `count` of them were bad, and skipped. The `discarded` ones, such as a crawl's error pages, are counted by reason.
    """

    count: int = 0
    file: File | None = None
    discarded: dict[str, int] = {}
    discards: File | None = None

    @property
    def total(self) -> int:
        return self.count + sum(self.discarded.values())

    def read_discards(self, store: Store) -> list[tuple[int, int, str, str]]:
        """Each one's piece, its line within that, its reason and the detail."""
        listed: Any = store.read_json(self.discards) if self.discards else []
        return list(map(tuple, listed))

    def read(self, store: Store) -> list[tuple[int, int, str]]:
        """Each bad one's piece, its line within that, and the message."""
        listed: Any = store.read_json(self.file) if self.file else []
        return [(piece, line, message) for piece, line, message in listed]


class Received(Frozen):
    """What a shuffle has sent back to one part: `count` rows, as a file with an array for each of their fields.

    The field `row` says which of the part's records a row is about. A row that names another record's origin has that
    record's `origin_line`, and its `origin_file` as a position in the list `names`.
    """

    count: int
    file: File | None
    names: File | None = None

    def read(self, store: Store) -> dict[str, Array]:
        return store.read_arrays(self.file) if self.file else {}


class Visit(Frozen):
    """What one operator did to a part, for the report.

    It added the part's masks from `first_mask` up to `stop_mask`. `before` has the content that it was given, and
    `after` all the part's content as it left it.
    """

    first_mask: int
    stop_mask: int
    before: dict[str, TextColumn]
    after: dict[str, TextColumn]
    received: Received | None = None


class Part(Frozen):
    """Plain data, which holds only references to files in the store. Stages extend it with what they find."""

    label: str
    source: int
    records: int
    origins: Origins
    rejects: Rejects
    columns: dict[str, PartColumn]
    loaded: dict[str, TextColumn]
    """The columns that hold the records' content, as they were before any was replaced."""
    hashes: ArrayColumn
    """They decide the splits. They are of the loaded content, or of its prompt, so no rewriting moves a record."""
    splitting: Splitting
    masks: tuple[Mask, ...] = ()
    visits: dict[str, Visit] = {}
    """The operators that it has been through, by their keys in the recipe."""

    @property
    def totals(self) -> dict[str, int]:
        """Counts that a flow can have summed for all parts, without holding any of them."""
        size = sum(column.size for column in self.loaded.values())
        of_source = {from_source(self.source): 1, records_of(self.source): self.records}
        return {RECORDS: self.records, BAD_RECORDS: self.rejects.count, BYTES: size, **of_source}

    @property
    def selection(self) -> Selection:
        return Selection(hashes=self.hashes, splitting=self.splitting, masks=self.masks)

    def column(self, name: str, kind: type[C]) -> C:
        column = self.columns[name]
        assert isinstance(column, kind), f"{name} is a {type(column).__name__}"
        return column

    def with_columns(self, columns: Mapping[str, PartColumn]) -> Self:
        return self.model_copy(update={"columns": {**self.columns, **columns}})

    def with_masks(self, *masks: Mask) -> Self:
        return self.model_copy(update={"masks": (*self.masks, *masks)})

    def extended(self, kind: type[P], **added: Any) -> P:
        """This part as another class of part, with the fields that that class adds."""
        inherited = {name: getattr(self, name) for name in kind.model_fields if name not in added}
        return cast(P, kind.model_construct(**inherited, **added))

    def about(self, what: str = "") -> dict[str, Any]:
        """The fields `label` and `files` for a step that works on this part, or on `what` of it."""
        label = f"{what} of {self.label}" if what else self.label
        return {"label": label, "files": tuple(name for name, _ in self.origins.pieces)}
