"""How the rows of one round of a shuffle travel, from the steps that send them to those that receive them.

Each sender writes one file, with a section for each receiver, and each receiver reads its section of every file. That
takes senders times receivers reads. So if both are many, a *relay* comes between them. A sender then writes only
`FAN_OUT` sections, each for a range of receivers. A step of the relay reads one of those from a block of senders, and
sends it on in the same way: directly, or through another relay. So each level takes at most about `FAN_OUT` reads for
each sender or receiver. Whatever the levels, a receiver gets the same rows, in the order of the senders.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice, pairwise
from tempfile import TemporaryFile
from typing import Any, ClassVar, TypeAlias

import numpy as np
from pydantic import InstanceOf

from tokenmill.core.boundaries import Cutter
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array
from tokenmill.core.storage.arrays import buffer_of
from tokenmill.core.storage.folder import File, LocalFolder, digest_of
from tokenmill.core.storage.sections import put_sections, read_section
from tokenmill.core.storage.store import Store
from tokenmill.core.threads import in_threads
from tokenmill.engine.keys import key_of
from tokenmill.engine.runner import Runner
from tokenmill.engine.step import R, Step

RowType: TypeAlias = np.dtype[np.void]

RECORD = [("part", "<u4"), ("row", "<u4")]
"""The fields that identify a record. Parts are numbered through the whole corpus."""

FAN_OUT = 64
MOST_BYTES_HELD = 1 << 29
"""A step that is sent more, as all the copies of one page may be, keeps its rows in a temporary file."""
_READS_AT_ONCE = 16


def make_rows(row_type: RowType, count: int, **fields: Any) -> Array:
    rows = np.zeros(count, row_type)
    for name, values in fields.items():
        rows[name] = values
    return rows


def join_rows(row_type: RowType, runs: Sequence[Array]) -> Array:
    """They are joined as bytes, since numpy would copy records field by field."""
    raw = np.dtype((np.void, row_type.itemsize))
    return np.concatenate([np.empty(0, raw), *(run.view(raw) for run in runs)]).view(row_type)


def records_in(rows: Array) -> Array:
    """The fields of RECORD as one number, which rises in the corpus's order."""
    records: Array = rows["part"].astype(np.int64) << 32 | rows["row"]
    return records


def is_among(values: Array, ordered: Array) -> Array:
    """`np.isin` for a sorted array, which that would sort again for each part that is looked up in it."""
    found: Array = np.searchsorted(ordered, values) < np.searchsorted(ordered, values, "right")
    return found


class Receivers(ABC):
    """Those that the rows of a round go to."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def of(self, rows: Array) -> Array:
        """The number of each row's receiver."""


@dataclass(frozen=True)
class Buckets(Receivers):
    """There is a power of two of them, so the low bits of a row's `key` choose one."""

    count: int

    def __len__(self) -> int:
        return self.count

    def of(self, rows: Array) -> Array:
        buckets: Array = rows["key"].astype(np.min_scalar_type(self.count)) & (self.count - 1)
        return buckets

    def key(self) -> str:
        return key_of("buckets", self.count)


@dataclass(frozen=True)
class KeyRanges(Receivers):
    """Equal ranges of the uint64 `key`, in rising order."""

    count: int

    def __len__(self) -> int:
        return self.count

    def start_of(self, number: int) -> int:
        return (number << 64) // self.count

    def of(self, rows: Array) -> Array:
        starts = np.array([self.start_of(number) for number in range(self.count)], np.uint64)
        return np.searchsorted(starts, rows["key"], "right") - 1

    def key(self) -> str:
        return key_of("ranges", self.count)


@dataclass(frozen=True, eq=False)
class Holders(Receivers):
    """Runs of consecutive parts, of which a row goes to the one that has its `part`."""

    first_parts: Array

    def __len__(self) -> int:
        return len(self.first_parts)

    def of(self, rows: Array) -> Array:
        return np.searchsorted(self.first_parts, rows["part"], "right") - 1

    def key(self) -> str:
        return self._key

    @cached_property
    def _key(self) -> str:
        return digest_of(buffer_of(self.first_parts))


@dataclass(frozen=True)
class Outbox:
    """Where a step sends its rows: to the receivers in a range, of which each section is for so many, its `width`."""

    receivers: Receivers
    start: int
    stop: int
    width: int = 1

    @classmethod
    def between(cls, senders: int, receivers: Receivers, among: range | None = None) -> "Outbox":
        among = among or range(len(receivers))
        is_relayed = min(senders, len(among)) > FAN_OUT
        return cls(receivers, among.start, among.stop, -(-len(among) // FAN_OUT) if is_relayed else 1)

    def key(self) -> str:
        return key_of(self.receivers, self.start, self.stop, self.width)

    @property
    def ranges(self) -> list[range]:
        """The receivers that each section is for."""
        return [range(start, stop) for start, stop in pairwise([*range(self.start, self.stop, self.width), self.stop])]

    def put(self, runs: Iterable[Array], store: Store) -> "Sections":
        placed = ((rows, (self.receivers.of(rows) - self.start) // self.width) for rows in runs)
        return Sections(file=put_sections(store, placed, -(-(self.stop - self.start) // self.width)))


@dataclass(frozen=True)
class FileList:
    """Files with the same sections. `first_parts` is what to add to the part numbers in each, if anything."""

    files: tuple[File, ...]
    first_parts: tuple[int, ...] = ()

    def key(self) -> str:
        return self._key

    @cached_property
    def _key(self) -> str:
        return key_of([file.digest for file in self.files], self.first_parts)

    def some(self, positions: Sequence[int]) -> "FileList":
        return FileList(tuple(self.files[at] for at in positions), tuple(self.first_parts[at] for at in positions))

    def blocks(self) -> tuple[list["FileList"], tuple[int, ...]]:
        """Runs of about `FAN_OUT`, each of which numbers its parts from 0, and the first part of each.

        Their content decides where they end, so a new file changes only its own.
        """
        hashes = np.array([int(file.digest[:16], 16) for file in self.files], np.uint64)
        counts = Cutter(2 * FAN_OUT).add(hashes, np.ones(len(hashes), np.int64))
        blocks, firsts = [], list[int]()
        for start, stop in pairwise([0, *accumulate(counts), len(hashes)]):
            parts = self.first_parts[start:stop]
            blocks.append(FileList(self.files[start:stop], tuple(part - parts[0] for part in parts)))
            firsts += parts[:1]
        return blocks, tuple(firsts)


@dataclass(frozen=True)
class Inbox:
    """The rows for one step: one section of each of some files."""

    files: FileList
    section: int
    row_type: RowType

    def key(self) -> str:
        return key_of(self.files, self.section, str(self.row_type))

    def runs(self, store: Store) -> Iterator[tuple[Array, int]]:
        """Each file's rows in turn, and what is to be added to their `part`."""
        first_parts = self.files.first_parts or [0] * len(self.files.files)
        return zip(self._sections(store), first_parts, strict=True)

    def _sections(self, store: Store) -> Iterator[Array]:
        threads = 1 if isinstance(store.folder, LocalFolder) else _READS_AT_ONCE
        return in_threads(
            lambda file: read_section(store, file, self.section, self.row_type), self.files.files, threads
        )

    def read(self, store: Store) -> Array:
        held, counts = bytearray(), []
        with ExitStack() as files:
            spilled = None
            for rows in self._sections(store):
                counts.append(len(rows))
                if not spilled and len(held) + rows.nbytes > MOST_BYTES_HELD:
                    spilled = files.enter_context(TemporaryFile(prefix="tokenmill-rows-"))
                    spilled.write(held)
                    held.clear()
                (spilled.write if spilled else held.extend)(buffer_of(rows))
            rows = np.memmap(spilled, self.row_type, "r+") if spilled else np.frombuffer(held, self.row_type)
        for first_part, stop, count in zip(self.files.first_parts, accumulate(counts), counts, strict=False):
            rows["part"][stop - count : stop] += first_part
        return np.asarray(rows)


Sent: TypeAlias = Sequence[Inbox]
"""The rows of one round, as an inbox for each receiver."""


class Sections(Frozen):
    file: File


class ShuffleStep(Step[R]):
    """A step of a shuffle. Users see them as the stage `dedup`, and only the first `reduce` is counted."""

    stage = "dedup"
    cheap = True
    counted: ClassVar[bool] = False

    def keyed(self) -> dict[str, Any]:
        own = {name: value for name, value in self if name not in (*Step.model_fields, *self.unkeyed)}
        return {name: str(value) if name == "row_type" else key_of(value) for name, value in own.items()}


class Relay(ShuffleStep[Sections]):
    version = 1
    result = Sections

    inbox: InstanceOf[Inbox]
    outbox: InstanceOf[Outbox]

    def run(self, store: Store) -> Sections:
        return self.outbox.put([self.inbox.read(store)], store)


def exchange(run: Runner, written: FileList, outbox: Outbox, row_type: RowType, label: str) -> Sent:
    """What the receivers are to read of the files that senders have written to this outbox."""
    level = [(written, outbox)]
    while any(outbox.width > 1 for _, outbox in level):
        level = _relayed(run, level, row_type, label)
    return [Inbox(files, section, row_type) for files, outbox in level for section in range(len(outbox.ranges))]


def _relayed(
    run: Runner, level: Sequence[tuple[FileList, Outbox]], row_type: RowType, label: str
) -> list[tuple[FileList, Outbox]]:
    """Some lists of files, each with the outbox that it was written to, after one more level of relays."""
    steps: list[Relay] = []
    planned = []
    for files, outbox in level:
        blocks, first_parts = files.blocks()
        for section, among in enumerate(outbox.ranges):
            onward = Outbox.between(len(blocks), outbox.receivers, among)
            named = f"{label}: relay to {among.start + 1}-{among.stop} of {len(outbox.receivers)}"
            steps += (Relay(label=named, inbox=Inbox(block, section, row_type), outbox=onward) for block in blocks)
            planned.append((len(blocks), first_parts, onward))
    written = iter([result.file for result in run.parallel(steps, count=len(steps))])
    return [(FileList(tuple(islice(written, count)), first_parts), onward) for count, first_parts, onward in planned]


def send(
    run: Runner, steps: Iterable[Step[Sections]], count: int, outbox: Outbox, row_type: RowType, label: str
) -> Sent:
    """Run `count` steps that write to this outbox, and give what its receivers are to read."""
    written = FileList(tuple(result.file for result in run.parallel(steps, count=count)))
    return exchange(run, written, outbox, row_type, label)
