"""What the stages from loading to writing find out about a part, beside its columns."""

from dataclasses import dataclass
from typing import Any

from tokenmill.core.frozen import Frozen
from tokenmill.core.storage.columns import RaggedColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine.stage import Product
from tokenmill.fields.framing import Frame
from tokenmill.fields.masks import LossMask
from tokenmill.shards.formats import StoredAs
from tokenmill.shards.ledger import RecordCounts, TokenCounts
from tokenmill.shards.manifest import LabelMap, SavedTokenizer

BINS_PER_OCTAVE = 4


class Origins(Frozen):
    """Where a part's records come from. `file` has each one's `piece`, and its `line` within that piece.

    `pieces` has each piece's name and first line. An archive is followed by its members, which count as pieces here.
    """

    pieces: tuple[tuple[str, int], ...]
    file: File

    def of(self, record: int, store: Store) -> str:
        """As `file:line`."""
        origins = store.read_arrays(self.file)
        return self.at(origins["piece"][record], origins["line"][record])

    def at(self, piece: int, line: int) -> str:
        name, first_line = self.pieces[piece]
        return f"{name}:{first_line + line}"


class Rejects(Frozen):
    """The bad records that were skipped in loading a part. They are in none of its columns."""

    count: int = 0
    file: File | None = None

    def read(self, store: Store) -> list[tuple[int, int, str]]:
        """Each one's piece, line and message."""
        listed: Any = store.read_json(self.file) if self.file else []
        return [(piece, line, message) for piece, line, message in listed]


class Copies(Frozen):
    """What the records that were dropped for a `reason` are copies of. Some parts share the files.

    `file` has a row for each such record: its `part` and `record`, the `name` and `line` of the one that was kept, and
    perhaps a `value`. A name is a position in the list `names`. Here `part` says which rows are this part's.
    """

    reason: str
    file: File
    names: File
    part: int = 0


@dataclass(frozen=True, eq=False)
class Vocabulary(Product):
    """All that turns cells into ids: the tokenizers by name, and each field's label map or frame."""

    tokenizers: dict[str, SavedTokenizer]
    labels: dict[str, LabelMap]
    frames: dict[str, Frame]


class Quality(Frozen):
    """How a tokenizer did on a column.

    `exact` of the `sampled` texts decoded back, and `flattened` records lost their newlines. `spelt` counts each
    special token that the cells spell, and `used` has a bit for each id. Of the characters that were `deleted`, `lost`
    counts the commonest. `slow_because` says why no fast engine was used.
    """

    records: int
    size: int
    tokens: int
    unknown: int
    sampled: int
    exact: int
    flattened: int
    deleted: int
    lost: dict[str, int]
    spelt: dict[str, int]
    engine: str
    slow_because: str | None
    used: File


class Encoded(Frozen):
    """A column of ids, or of the numbers of a field that is not text.

    `faults` lists [record, cause] for the texts that could not be encoded. They fail a build only if they are kept.
    """

    numbers: RaggedColumn
    quality: Quality | None = None
    faults: File | None = None
    mask: LossMask | None = None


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

    files: dict[str, File]
    tokens: int = 0
    padding: int = 0
    untrained: int = 0
    longest: dict[str, int] = {}


class DraftShard(Frozen):
    """The rows that one part gives to one split. It is planned, then ordered if there are buckets, then written.

    `kept` has its records' numbers, and `lengths` their length in each ragged field. `tokens` lacks what the writer
    counts for itself. Bin b of `histogram` has the documents of about 2 ** (b / BINS_PER_OCTAVE) tokens.
    """

    rows: int
    groups: int
    plan: File
    origins: File
    kept: File
    lengths: File
    tokens: TokenCounts = TokenCounts()
    histogram: tuple[int, ...] = ()
    longest_document: int = 0
    labels: dict[str, dict[int, int]] = {}
    loss: dict[str, dict[str, int]] = {}
    ordered: Ordered | None = None
    written: dict[StoredAs, Written] = {}


class Accounts(Frozen):
    """What became of a part's records, bad ones aside.

    `dropped` has the number, piece, line and reason of each dropped record; a reason counts from 1 in `reasons`.
    `causes` has the piece, line and message of those that only encoding found to be bad.
    """

    records: RecordCounts = RecordCounts()
    reasons: tuple[str, ...] = ()
    dropped: File | None = None
    causes: Rejects = Rejects()
