"""How the rows of one round of a shuffle travel, from the steps that send them to those that receive them.

Each sender writes one file, with a section for each receiver, and each receiver reads its section of every file. That
takes senders times receivers reads. So if both are many, a *relay* comes between them. A sender then writes only
`FAN_OUT` sections, each for a range of receivers. A step of the relay reads one of those from a block of senders, and
writes it with a section for each receiver. Either way a receiver gets the same rows, in the order of the senders.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, ClassVar, TypeAlias

import numpy as np
from pydantic import InstanceOf

from tokenmill.core.boundaries import Cutter
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array
from tokenmill.core.storage.folder import File, LocalFolder
from tokenmill.core.storage.sections import put_sections, read_section
from tokenmill.core.storage.store import Store
from tokenmill.engine.keys import key_of
from tokenmill.engine.runner import Runner
from tokenmill.engine.step import R, Step

RowType: TypeAlias = np.dtype[np.void]

FAN_OUT = 256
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
class Holders(Receivers):
    """Runs of consecutive parts, of which a row goes to the one that has its `part`."""

    first_parts: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.first_parts)

    def of(self, rows: Array) -> Array:
        return np.searchsorted(self.first_parts, rows["part"], "right") - 1

    def key(self) -> str:
        return self._key

    @cached_property
    def _key(self) -> str:
        return key_of(self.first_parts)


@dataclass(frozen=True)
class Outbox:
    """Where a step sends its rows: to the receivers in a range, of which each section is for so many, its `width`."""

    receivers: Receivers
    start: int
    stop: int
    width: int = 1

    @classmethod
    def between(cls, senders: int, receivers: Receivers) -> "Outbox":
        is_relayed = min(senders, len(receivers)) > FAN_OUT
        return cls(receivers, 0, len(receivers), -(-len(receivers) // FAN_OUT) if is_relayed else 1)

    def key(self) -> str:
        return key_of(self.receivers, self.start, self.stop, self.width)

    def put(self, rows: Array, store: Store) -> "Sections":
        sections = (self.receivers.of(rows) - self.start) // self.width
        return Sections(file=put_sections(store, rows, sections, -(-(self.stop - self.start) // self.width)))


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

    def blocks(self) -> list["FileList"]:
        """Runs of about `FAN_OUT`. Their content decides where they end, so a new file changes only its own."""
        hashes = np.array([int(file.digest[:16], 16) for file in self.files], np.uint64)
        counts = Cutter(2 * FAN_OUT).add(hashes, np.ones(len(hashes), np.int64))
        bounds = pairwise([0, *accumulate(counts), len(hashes)])
        return [FileList(self.files[start:stop], self.first_parts[start:stop]) for start, stop in bounds]


@dataclass(frozen=True)
class Inbox:
    """The rows for one step: one section of each of some files."""

    files: FileList
    section: int
    row_type: RowType

    def key(self) -> str:
        return key_of(self.files, self.section, str(self.row_type))

    def read(self, store: Store) -> Array:
        def section_of(file: File) -> Array:
            return read_section(store, file, self.section, self.row_type)

        with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
            runs = list((map if isinstance(store.folder, LocalFolder) else pool.map)(section_of, self.files.files))
        rows = join_rows(self.row_type, runs)
        if any(self.files.first_parts):
            rows["part"] += np.repeat(np.array(self.files.first_parts, np.uint32), [len(run) for run in runs])
        return rows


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
        own = {name: value for name, value in self if name not in Step.model_fields}
        return {name: str(value) if name == "row_type" else key_of(value) for name, value in own.items()}


class Relay(ShuffleStep[Sections]):
    version = 1
    result = Sections

    inbox: InstanceOf[Inbox]
    outbox: InstanceOf[Outbox]

    def run(self, store: Store) -> Sections:
        return self.outbox.put(self.inbox.read(store), store)


def exchange(run: Runner, written: FileList, outbox: Outbox, row_type: RowType, label: str) -> Sent:
    """What the receivers are to read of the files that senders have written to this outbox."""
    if outbox.width == 1:
        return [Inbox(written, section, row_type) for section in range(outbox.stop)]
    blocks = written.blocks()
    ranges = list(pairwise([*range(0, outbox.stop, outbox.width), outbox.stop]))
    steps = (
        Relay(
            label=f"{label}: relay {section + 1} of {len(ranges)}",
            inbox=Inbox(block, section, row_type),
            outbox=Outbox(outbox.receivers, start, stop),
        )
        for section, (start, stop) in enumerate(ranges)
        for block in blocks
    )
    relayed = [result.file for result in run.parallel(steps, count=len(ranges) * len(blocks))]
    inboxes = []
    for section, (start, stop) in enumerate(ranges):
        files = FileList(tuple(relayed[section * len(blocks) : (section + 1) * len(blocks)]))
        inboxes += [Inbox(files, number, row_type) for number in range(stop - start)]
    return inboxes
