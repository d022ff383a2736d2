"""A part: a table of named, row-aligned columns in the store. Every stage takes one, and gives it back with more.

| column | holds |
|---|---|
| `<field>`, or `<field>.0` and `<field>.1` for a pair | the cells, as text |
| HASH, CHARACTERS | the hash and the length of the text as it was loaded |
| `detail/<field>` | what a composed field has beside its text, such as a conversation's messages |
| `ids/<column>` | a column's ids or numbers |
| `cells/<column>`, `carry/<column>` | another column of the source, as JSON |
| an operator's key, such as `process.2` | what it measured |
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Texts
from tokenmill.core.storage.columns import ArrayColumn, TextColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine.carried import Carried
from tokenmill.engine.results import Accounts, Copies, DraftShard, Encoded, Origins, Rejects, Vocabulary
from tokenmill.engine.selection import Listed, Mask, Phase, Selection, Splitting
from tokenmill.engine.stage import Product
from tokenmill.fields.composing import detail_of
from tokenmill.sources import FileNote

HASH, CHARACTERS = "@hash", "@characters"

PartColumn: TypeAlias = TextColumn | ArrayColumn | Encoded
C = TypeVar("C", TextColumn, ArrayColumn, Encoded)


def cells_of(column: str | int) -> str:
    return f"cells/{column!r}"


class Position(NamedTuple):
    """Where a part stands in its corpus: input `input` of `inputs` gave `parts` parts, of which it is number `part`."""

    input: int
    part: int
    parts: int
    inputs: int


class Visit(Frozen):
    """A part's way through one operator: how many masks it came with and gained, and its text before and after.

    `given` has the columns that the operator reads, and `left` those of all the text fields.
    """

    masks: int
    gained: int
    given: tuple[TextColumn, ...]
    left: tuple[TextColumn, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Part(Product):
    """Some tens of megabytes of one source's records. It holds references to them, and never changes.

    `label`, `records`, `texts`, `with_texts` and `drop` are for tasks of one's own. The rest may change.
    """

    label: str
    records: int
    store: Store
    position: Position
    source: int
    origins: Origins
    rejects: Rejects
    splitting: Splitting
    columns: Mapping[str, PartColumn]
    loaded_texts: Mapping[str, TextColumn]
    """The columns of the text fields, as they were before any rewriting."""
    label_names: Mapping[str, File]
    """The distinct names in each label or tags field that is given none."""
    notes: tuple[FileNote, ...] = ()
    """What its readers found doubtful."""
    masks: tuple[Mask, ...] = ()
    applied: Mapping[str, Visit] = field(default_factory=dict)
    """The operators that it has been through, by key."""
    copies: tuple[Copies, ...] = ()
    vocabulary: Vocabulary | None = None
    accounts: Accounts | None = None
    shards: Mapping[str, DraftShard] = field(default_factory=dict)

    def texts(self, column: str = "text") -> list[str]:
        """One text field's cell for every record, dropped or not. The sides of a pair are `<field>.0` and `.1`."""
        return self._text_column(column).read(self.store).strings()

    def with_texts(self, column: str, texts: Sequence[str]) -> Self:
        """The part with other cells in a text field. Its records stay in their splits."""
        self._text_column(column)
        if detail_of(column) in self.columns:
            raise InputError(f"{self.label}: {column} is made by a template, or is no plain text. Use `process` on it.")
        self._check_change(len(texts), "texts", too_late=self.vocabulary is not None, before="encode")
        return self.with_columns({column: TextColumn.keep(Texts.of(texts), self.store)})

    def drop(self, reason: str, dropped: Sequence[bool]) -> Self:
        """The part without the records that are marked true. The ledger counts them under `reason`."""
        self._check_change(len(dropped), "marks", too_late=self.accounts is not None, before="window")
        if not len(numbers := np.flatnonzero(np.asarray(dropped, bool))):
            return self
        return self.with_mask(Listed(reason=reason, phase="process", files=(self.store.keep_arrays(records=numbers),)))

    def _text_column(self, name: str) -> TextColumn:
        if name not in self.loaded_texts:
            raise InputError(f"{self.label}: there is no text {name!r}. Choose from {', '.join(self.loaded_texts)}.")
        return self.column(name, TextColumn)

    def _check_change(self, count: int, what: str, *, too_late: bool, before: str) -> None:
        if too_late:
            raise InputError(f"{self.label}: it is too late to change this part. Do so before the task {before}.")
        if count != self.records:
            raise InputError(f"{self.label}: {count:,} {what} for {self.records:,} records. Give one for each.")

    def lacks(self, task: str) -> InputError:
        """The error for a flow of someone's own that has left a stage out."""
        return InputError(f"{self.label} has not been through the task {task}. Call that on it first.")

    def column(self, name: str, kind: type[C]) -> C:
        column = self.columns[name]
        assert isinstance(column, kind)
        return column

    def cells(self, column: str | int) -> TextColumn:
        """A column of the source that the recipe reads beside its fields, as JSON."""
        return self.column(cells_of(column), TextColumn)

    @property
    def carried(self) -> Carried | None:
        return Carried.among(self.columns)

    def encoded(self, name: str) -> Encoded:
        return self.column(f"ids/{name}", Encoded)

    def with_columns(self, columns: Mapping[str, PartColumn]) -> Self:
        return replace(self, columns={**self.columns, **columns})

    def with_mask(self, mask: Mask) -> Self:
        return replace(self, masks=(*self.masks, mask))

    def selection(self, *, without: Phase | None = None) -> Selection:
        masks = tuple(mask for mask in self.masks if mask.phase != without)
        return Selection(hashes=self.column(HASH, ArrayColumn), splitting=self.splitting, masks=masks)

    def bad_records(self) -> list[tuple[int, int, str]]:
        """The piece, line and cause of each: those that loading refused, and those that only encoding did."""
        return self.rejects.read(self.store) + (self.accounts.causes.read(self.store) if self.accounts else [])

    def about(self, what: str = "") -> dict[str, Any]:
        """The fields that say which part a step works on, and `what` of it."""
        label = f"{what} of {self.label}" if what else self.label
        return {"label": label, "files": tuple(name for name, _ in self.origins.pieces), "after": self.made_by}


def whole_corpus(parts: Iterable[Part], purpose: str) -> list[Part]:
    """The parts in the corpus's order. It fails unless each is there once, since no ledger would show what is not."""
    ordered = sorted(parts, key=lambda part: part.position)
    counts = {part.position.input: part.position.parts for part in ordered}
    inputs = ordered[0].position.inputs if ordered else 1
    due = [(number, part) for number in range(inputs) for part in range(counts.get(number, 1))]
    if [part.position[:2] for part in ordered] != due:
        raise InputError(
            f"{purpose} needs every part that was loaded, once, and was given {len(ordered):,} for {len(due):,}. "
            "Pass them all, and leave records out with Part.drop."
        )
    return ordered
