"""What every format's reader gives: about a megabyte of records, the bad ones still among them."""

from collections import deque
from collections.abc import Iterable, Sized
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import Self

import numpy as np
from xxhash import xxh3_64_intdigest

from tokenmill.core.boundaries import marks_of
from tokenmill.core.errors import nearest
from tokenmill.core.ragged import Array, Texts
from tokenmill.sources.inputs import Reading
from tokenmill.sources.notes import Unusable
from tokenmill.sources.readers.framing import Frames

SKIP = "or set clean.bad_records: skip."
_NAMES_SHOWN = 30


class BadRecord(Exception):
    """A fault of one record: cause and remedy, without the origin."""


class UnusableRecord(Exception):
    """A record that nobody can mend, such as a crawl's error page. It is dropped and counted, and stops no run."""

    def __init__(self, reason: Unusable, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail


@dataclass
class Batch:
    """Consecutive records of one file.

    `records` decides the cuts. `cells` has a list for each wanted column. `faults` maps bad rows to messages.
    """

    records: list[bytes]
    lines: Array
    cells: list[list[bytes]] = field(default_factory=list)
    faults: dict[int, str] = field(default_factory=dict)
    unusable: dict[int, UnusableRecord] = field(default_factory=dict)

    @classmethod
    def screened(cls, frames: Frames, reading: Reading) -> Self:
        """With no cells yet, and a fault for each record that is too large or not text."""
        batch = cls(frames.records, frames.lines)
        limit = reading.max_record_size
        if max(map(len, batch.records)) > limit:
            message = f"{too_large(reading)}, {SKIP}"
            batch.faults = {row: message for row, record in enumerate(batch.records) if len(record) > limit}
        try:
            deque(map(bytes.decode, filterfalse(bytes.isascii, batch.records)), maxlen=0)
        except UnicodeDecodeError:
            for row, record in enumerate(batch.records):
                if row not in batch.faults and (at := _first_wrong_byte(record)) is not None:
                    batch.faults[row] = f"{wrong_bytes(reading)}, or clean.bad_records: skip."
                    batch.lines[row] += record.count(b"\n", 0, at)
        return batch

    def sizes(self) -> Array:
        return np.fromiter(map(len, self.records), np.int64, len(self.records))

    def marks(self) -> tuple[Array, Array]:
        return marks_of(self.records)


@dataclass(frozen=True)
class PackedBatch:
    """Good records whose cells are columns already. Record i is `data[starts[i]:stops[i]]`."""

    data: Array
    starts: Array
    stops: Array
    lines: Array
    columns: list[Texts]

    def sizes(self) -> Array:
        sizes: Array = self.stops - self.starts
        return sizes

    def marks(self) -> tuple[Array, Array]:
        """What `marks_of` gives for the records, none of which is copied."""
        records = map(self.data.data.__getitem__, map(slice, self.starts.tolist(), self.stops.tolist()))
        return np.fromiter(map(xxh3_64_intdigest, records), np.uint64, len(self.lines)), self.sizes() + 1


def _first_wrong_byte(data: bytes) -> int | None:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        return error.start
    return None


def too_large(reading: Reading) -> str:
    return f"this record is larger than {reading.max_record_size:,} bytes. Raise clean.max_record_size"


def wrong_bytes(reading: Reading) -> str:
    return f"not valid {reading.encoding.upper()}. Set encoding: for this source"


def columns_in(cells: Sized) -> str:
    return "1 column" if len(cells) == 1 else f"{len(cells)} columns"


def missing_column(column: str | int, present: Iterable[str | int]) -> str:
    names = list(present)
    shown = ", ".join(repr(name)[:60] for name in names[:_NAMES_SHOWN]) + (", ..." if names[_NAMES_SHOWN:] else "")
    guess = nearest(str(column), [name for name in names[:1000] if isinstance(name, str) and len(name) < 100])
    hint = f" (did you mean {guess!r}?)" if guess else ""
    return (
        f"no column {column!r}; the columns here are {shown or 'none'}{hint}. "
        "Set the field's column:, or rename: for this source."
    )


def positions_of(column: str | int, names: list[str]) -> list[int]:
    """Where a table has a column. Letter case and outer spaces count only where they tell two names apart."""
    if isinstance(column, int):
        return [column] if column < len(names) else []
    exact = [at for at, name in enumerate(names) if name == column]
    return exact or [at for at, name in enumerate(names) if name.strip().casefold() == column.strip().casefold()]
