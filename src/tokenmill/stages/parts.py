"""What the stages add to a part: it is loaded, then encoded, then windowed into shards that are ordered and written."""

from collections.abc import Iterator
from typing import Any, Self

import msgspec
import numpy as np
from pydantic import model_validator

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, Texts
from tokenmill.core.settings import SourceColumn
from tokenmill.core.storage.columns import ArrayColumn, RaggedColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store, found_in
from tokenmill.core.storage.texts import TextColumn
from tokenmill.engine.part import BAD_RECORDS, Part
from tokenmill.engine.stats import Stats
from tokenmill.fields.framing import Frame
from tokenmill.fields.masks import LossMask
from tokenmill.operators.cells import Measures, cells_in
from tokenmill.operators.columns import cells_of
from tokenmill.recipe.schema import Schema
from tokenmill.shards.columns import Column
from tokenmill.shards.formats import StoredAs
from tokenmill.shards.ledger import BAD_RECORD, RecordCounts, TokenCounts
from tokenmill.sources import FileNote
from tokenmill.stages.quality import Quality
from tokenmill.stages.rereading import Reread

BINS_PER_OCTAVE = 4
DROPPED = "dropped"
"""The name under which a windowed part's `totals` count its dropped records."""


class LoadedPart(Part):
    """Its `columns` have each field's cells under the field's name, or `<field>.0` and `<field>.1` for a pair."""

    class_names: dict[str, tuple[tuple[str, ...], ...]]
    """For each label or tags field, the lists of names that its files give to their integers."""
    notes: tuple[FileNote, ...]
    """What its readers found doubtful."""
    contents: tuple[int, ...] = ()
    """For each piece, a hash of all that numbers its records: its file's content and format. Only sized splits ask."""
    reread: Reread | None = None
    """Where its text is, if the store does not keep that."""

    @model_validator(mode="after")
    def _give_columns_their_source(self) -> Self:
        """The part is stored with its source once, and not with each column."""
        for column in found_in((self.columns, self.loaded, self.visits), TextColumn) if self.reread else ():
            if not column.files:
                vars(column)["source"] = self.reread
        return self

    def read_from(self, reread: Reread) -> Self:
        return type(self)(**dict(self) | {"reread": reread})

    def cells(self, column: SourceColumn) -> TextColumn:
        """A column of the source that the recipe reads beside its fields, as JSON."""
        return self.column(cells_of(column), TextColumn)

    def bad_records(self, store: Store) -> list[tuple[int, int, str]]:
        """The piece, the line and the cause of each bad record that has been found so far."""
        return self.rejects.read(store)


class Carried(Frozen):
    """The columns that a recipe's `carry` takes into the release, by name, as JSON."""

    columns: dict[str, TextColumn | Measures]

    @classmethod
    def of(cls, part: Part, schema: Schema, *, of_dropped: bool = False) -> "Carried | None":
        carried = schema.carried.items()
        columns = {str(name): cells_in(part, name, writers, of_dropped=of_dropped) for name, writers in carried}
        return cls(columns=columns) if columns else None

    def objects(self, rows: Array, store: Store) -> Iterator[bytes]:
        """A JSON object for each of these records."""
        columns = {name: column.read(store) for name, column in self.columns.items()}
        for row in rows.tolist():
            yield msgspec.json.encode({name: msgspec.Raw(cells[row].data) for name, cells in columns.items()})

    def arrays(self, rows: Array, store: Store) -> dict[str, Array]:
        """The same objects, as a shard's origins have them."""
        objects = Texts.from_bytes(list(self.objects(rows, store)))
        return {"carry": objects.values, "carry_length": objects.lengths}


class Encoded(Frozen):
    """A column of ids, or of the numbers of a field that is not text.

    `faults` lists [row, cause] for the texts that could not be encoded. They fail a build only if they are kept.
    """

    numbers: RaggedColumn
    sizes: ArrayColumn | None = None
    """The bytes of text that each record's ids were made from."""
    quality: Quality | None = None
    faults: File | None = None
    mask: LossMask | None = None


class EncodedPart(LoadedPart):
    """It has all that the later stages need to know of the vocabulary."""

    encoded: dict[str, Encoded]
    """By the name of the column of cells that each was made from."""
    frames: dict[str, Frame]
    label_fields: tuple[str, ...]
    row_columns: tuple[Column, ...]


class Ordered(Frozen):
    """A shard's rows in length order.

    For each distinct `length`, `histogram` has the `count` of rows and the longest of them in every field.
    """

    order: File
    histogram: File


class Written(Frozen):
    """A shard in one format. The counts are taken from the rows as written, so that the ledger checks the plan.

    `untrained` counts the rows whose labels are all ignored.
    """

    files: dict[str, File] = {}
    tokens: int = 0
    padding: int = 0
    untrained: int = 0
    longest: dict[str, int] = {}


class Lengths(Stats):
    """How long some documents are. Bin b of the `histogram` counts those of about 2 ** (b / BINS_PER_OCTAVE) tokens."""

    maxima = frozenset({"longest"})

    histogram: dict[int, int] = {}
    longest: int = 0

    @classmethod
    def of(cls, lengths: Array) -> "Lengths":
        counts = np.bincount((np.log2(np.maximum(lengths, 1)) * BINS_PER_OCTAVE).astype(np.int64)).tolist()
        return cls(histogram={at: count for at, count in enumerate(counts) if count}, longest=lengths.max(initial=0))


class DraftShard(Frozen):
    """The rows that one part gives to one split. It is planned, then ordered if there are buckets, then written."""

    rows: int
    groups: int
    plan: File
    origins: File
    kept: File
    """Which of the part's records it is made of."""
    lengths: File
    """The length of those records in each ragged field."""
    tokens: TokenCounts = TokenCounts()
    """It lacks what the writer counts for itself."""
    document_lengths: Lengths = Lengths()
    labels: dict[str, dict[int, int]] = {}
    loss: dict[str, dict[str, int]] = {}
    ordered: Ordered | None = None
    written: dict[StoredAs, Written] = {}


class Accounts(Frozen):
    """What became of a part's records, apart from those that loading refused."""

    records: RecordCounts = RecordCounts()
    reasons: tuple[str, ...] = ()
    dropped: File | None = None
    """It has the `row` and the `reason` of each dropped record. A reason counts from 1 in `reasons`.

    It also has the `length` of those that were too long, and 0 for the others.
    """
    too_long: Lengths = Lengths()
    kept_text: dict[str, tuple[int, int]] = {}
    """For each column of text, the bytes and the tokens of the records that are kept."""
    causes: File | None = None
    """It lists [row, cause] for the records that only encoding found to be bad."""

    def read_causes(self, store: Store) -> dict[int, str]:
        listed: Any = store.read_json(self.causes) if self.causes else []
        return dict(listed)


class WindowedPart(EncodedPart):
    accounts: Accounts
    shards: dict[str, DraftShard]
    """One for each split that it has records of."""

    @property
    def totals(self) -> dict[str, int]:
        dropped = self.accounts.records.dropped
        late = {BAD_RECORDS: self.rejects.count + dropped.get(BAD_RECORD, 0)}
        count = self.rejects.total + sum(dropped.values())
        # So that the report's sample of parts has an example of every reason.
        reasons = {f"{DROPPED} as {reason}": some for reason, some in dropped.items()}
        return super().totals | late | reasons | ({DROPPED: count} if count else {})

    def bad_records(self, store: Store) -> list[tuple[int, int, str]]:
        found = super().bad_records(store)
        if causes := self.accounts.read_causes(store):
            origins, rows = store.read_arrays(self.origins.file), np.array(list(causes))
            found += zip(origins["piece"][rows].tolist(), origins["line"][rows].tolist(), causes.values(), strict=True)
        return found
