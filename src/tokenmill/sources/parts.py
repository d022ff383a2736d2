"""Reading pieces into parts: row-aligned columns, with each record's origin and a list of the bad ones."""

import unicodedata
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from tokenmill.core.boundaries import Cutter
from tokenmill.core.ragged import Array, Texts, offsets_of
from tokenmill.sources.archives.members import members_of, name_in
from tokenmill.sources.cutting import is_enterable
from tokenmill.sources.grouping import LARGEST_GROUP, is_compressed
from tokenmill.sources.inputs import FileFault, Member, Piece, Reading
from tokenmill.sources.notes import Note, Noted, Unusable
from tokenmill.sources.readers import read_records
from tokenmill.sources.readers.batch import Batch, PackedBatch, UnusableRecord


class Reject(NamedTuple):
    """A bad record that was skipped. The message gives cause and remedy, without the origin."""

    piece: int
    line: int
    message: str


class Discard(NamedTuple):
    """A record that was dropped as unusable, such as a crawl's error page."""

    piece: int
    line: int
    reason: Unusable
    detail: str


@dataclass(frozen=True, eq=False)
class RawPart:
    """One part as it was read. Record i is at `line[i]`, counted from 0, in item `piece[i]` of `origins_of`.

    Each of `members` is the number of an archive's piece, and a name in that archive. `notes` has counts by kind and
    piece. A note comes with one of the parts that its piece is read into, not always with the one that has the records.
    """

    columns: tuple[Texts, ...]
    piece: Array
    line: Array
    rejects: list[Reject]
    members: tuple[tuple[int, str], ...] = ()
    notes: Mapping[tuple[Note, int], int] = field(default_factory=dict)
    discards: Sequence[Discard] = ()

    def __len__(self) -> int:
        return len(self.line)


def origins_of(pieces: Sequence[Piece], members: Sequence[tuple[int, str]]) -> tuple[tuple[str, int], ...]:
    """The name and first line of each piece. An archive is followed by those of its members that are in the part."""
    return tuple(
        (pieces[at].file.name, pieces[at].first_line) if member is None else (name_in(pieces[at].file, member), 1)
        for at, member in _in_order(len(pieces), members)
    )


def _in_order(pieces: int, members: Iterable[tuple[int, str]]) -> list[tuple[int, str | None]]:
    return sorted([*((at, None) for at in range(pieces)), *members], key=itemgetter(0))


def read_parts(pieces: tuple[Piece, ...], reading: Reading) -> Iterator[RawPart]:
    """At least one part, which can be empty. A change to a file is raised at the end: keep nothing before then."""
    cutter = _cutter_for(pieces, reading)
    waiting: deque[Run] = deque()
    notes: Counter[tuple[Note, int]] = Counter()

    def part(count: int) -> RawPart:
        raw = replace(join_runs(_take(waiting, count), len(pieces), reading), notes=dict(notes))
        notes.clear()
        return raw

    for index, piece in enumerate(pieces):
        for member, found in read_piece(piece, reading):
            if isinstance(found, Noted):
                notes[found.kind, index] += found.amount
                continue
            waiting.append(Run.of(found, index, member, reading))
            yield from map(part, cutter.add(*found.marks()) if cutter else ())
    yield part(sum(len(run.lines) for run in waiting))


def read_piece(piece: Piece, reading: Reading) -> Iterator[tuple[str | None, Batch | PackedBatch | Noted]]:
    """What the readers find in a piece, each with the name of its member. Here a fault gets its origin."""
    try:
        for readable in members_of(piece.file, reading) if piece.file.is_archive else [piece]:
            if isinstance(readable, Noted):
                yield None, readable
                continue
            member = readable.name if isinstance(readable, Member) else None
            try:
                for found in read_records(readable, reading):
                    if isinstance(found, Batch) and found.faults and reading.bad_records == "fail":
                        row = min(found.faults)
                        raise FileFault(found.faults[row], int(found.lines[row]))
                    yield member, found
            except FileFault as fault:
                if member is None:
                    raise
                raise fault.within(name_in(piece.file, member)) from None
    except FileFault as fault:
        raise fault.within(piece.file.name, piece.first_line) from None


def _cutter_for(pieces: tuple[Piece, ...], reading: Reading) -> Cutter | None:
    if len(pieces) == 1:
        file = pieces[0].file
        is_part = pieces[0].cut or (is_enterable(file, reading) and file.size <= reading.part_size)
        return None if is_part else Cutter(reading.part_size)
    return Cutter(LARGEST_GROUP * reading.part_size) if any(is_compressed(piece.file) for piece in pieces) else None


@dataclass(frozen=True)
class Run:
    """Consecutive records of one file, packed so that none costs a Python object. Those left out have empty cells."""

    piece: int
    member: str | None
    columns: list[Texts]
    lines: Array
    faults: dict[int, str]
    unusable: dict[int, UnusableRecord]

    @classmethod
    def of(cls, batch: Batch | PackedBatch, piece: int, member: str | None, reading: Reading) -> "Run":
        if isinstance(batch, PackedBatch):
            return cls(piece, member, batch.columns, batch.lines, {}, {})
        columns, left_out = [], batch.faults.keys() | batch.unusable.keys()
        for cells, want in zip(batch.cells, reading.wanted, strict=True):
            if left_out:
                cells = [b"" if row in left_out else cell for row, cell in enumerate(cells)]
            if (form := reading.normalize) and want.text:
                cells = [c if c.isascii() else unicodedata.normalize(form, c.decode()).encode() for c in cells]
            columns.append(Texts.from_bytes(cells))
        return cls(piece, member, columns, batch.lines, batch.faults, batch.unusable)

    def slice(self, start: int, stop: int) -> "Run":
        faults = {row - start: message for row, message in self.faults.items() if start <= row < stop}
        unusable = {row - start: one for row, one in self.unusable.items() if start <= row < stop}
        columns = [column.slice(start, stop) for column in self.columns]
        return replace(self, columns=columns, lines=self.lines[start:stop], faults=faults, unusable=unusable)


def _take(waiting: deque[Run], count: int) -> list[Run]:
    runs = []
    while count:
        run = waiting.popleft()
        if len(run.lines) > count:
            waiting.appendleft(run.slice(count, len(run.lines)))
            run = run.slice(0, count)
        runs.append(run)
        count -= len(run.lines)
    return runs


def _joined(arrays: Sequence[Array], dtype: type[np.generic]) -> Array:
    return np.concatenate([np.empty(0, dtype), *arrays])


def join_runs(runs: list[Run], pieces: int, reading: Reading) -> RawPart:
    members = tuple(dict.fromkeys((run.piece, run.member) for run in runs if run.member is not None))
    number_of = {origin: number for number, origin in enumerate(_in_order(pieces, members))}
    numbers = [number_of[run.piece, run.member] for run in runs]
    counts = [len(run.lines) for run in runs]
    piece = np.repeat(np.array(numbers, np.int32), counts)
    line = _joined([run.lines for run in runs], np.int64)
    good, rejects, discards = np.ones(len(line), np.bool_), [], []
    for run, number, first in zip(runs, numbers, offsets_of(np.array(counts, np.int64)).tolist(), strict=False):
        for row in sorted(run.faults):
            good[first + row] = False
            rejects.append(Reject(number, int(run.lines[row]), run.faults[row]))
        for row, unusable in run.unusable.items():
            good[first + row] = False
            discards.append(Discard(number, int(run.lines[row]), unusable.reason, unusable.detail))
    keep = good if rejects or discards else slice(None)
    columns = []
    for at in range(len(reading.wanted)):
        values = _joined([run.columns[at].values for run in runs], np.uint8)
        columns.append(Texts(values, offsets_of(_joined([run.columns[at].lengths for run in runs], np.int64)[keep])))
    return RawPart(tuple(columns), piece[keep], line[keep], rejects, members, discards=discards)
