"""Reading pieces into parts: row-aligned columns, with each record's place and a list of the bad ones."""

import unicodedata
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tokenmill.ragged import Array, Texts, offsets_of
from tokenmill.sources.boundaries import Cutter, marks_of
from tokenmill.sources.cutting import is_enterable
from tokenmill.sources.grouping import LARGEST_GROUP, is_compressed
from tokenmill.sources.inputs import FileFault, Piece, Reading
from tokenmill.sources.readers import READERS
from tokenmill.sources.readers.batch import Batch, PackedBatch


class Reject(NamedTuple):
    """A bad record that was skipped. The message gives cause and remedy, without the place."""

    piece: int
    line: int
    message: str


@dataclass(frozen=True, eq=False)
class Records:
    """One part. Record i comes from `pieces[piece[i]]`, at that piece's `first_line + line[i]`."""

    columns: tuple[Texts, ...]
    piece: Array
    line: Array
    rejects: list[Reject]

    def __len__(self) -> int:
        return len(self.line)


def read_parts(pieces: tuple[Piece, ...], reading: Reading) -> Iterator[Records]:
    """At least one part, which can be empty. A change to a file is raised at the end: keep nothing before then."""
    cutter = _cutter_for(pieces, reading)
    waiting: deque[_Run] = deque()
    for index, piece in enumerate(pieces):
        try:
            for batch in READERS[piece.file.format].read(piece, reading):
                waiting.append(_Run.of(batch, index, reading))
                for count in cutter.add(*marks_of(batch.records)) if cutter else ():
                    yield _part(_take(waiting, count), reading)
        except FileFault as fault:
            raise fault.within(piece.file.name, piece.first_line) from None
    yield _part(_take(waiting, sum(len(run.lines) for run in waiting)), reading)


def _cutter_for(pieces: tuple[Piece, ...], reading: Reading) -> Cutter | None:
    if len(pieces) == 1:
        file = pieces[0].file
        is_part = pieces[0].cut or (is_enterable(file, reading) and file.size <= reading.part_size)
        return None if is_part else Cutter(reading.part_size)
    return Cutter(LARGEST_GROUP * reading.part_size) if any(is_compressed(piece.file) for piece in pieces) else None


@dataclass(frozen=True)
class _Run:
    """Consecutive records of one piece, packed so that none costs a Python object. Bad ones have empty cells."""

    piece: int
    columns: list[Texts]
    lines: Array
    faults: dict[int, str]

    @classmethod
    def of(cls, batch: Batch | PackedBatch, piece: int, reading: Reading) -> "_Run":
        if isinstance(batch, PackedBatch):
            return cls(piece, batch.columns, batch.lines, {})
        if batch.faults and reading.bad_records == "fail":
            row = min(batch.faults)
            raise FileFault(batch.faults[row], int(batch.lines[row]))
        columns = []
        for cells, want in zip(batch.cells, reading.wanted, strict=True):
            if batch.faults:
                cells = [b"" if row in batch.faults else cell for row, cell in enumerate(cells)]
            if (form := reading.normalize) and want.text:
                cells = [c if c.isascii() else unicodedata.normalize(form, c.decode()).encode() for c in cells]
            columns.append(Texts.from_bytes(cells))
        return cls(piece, columns, batch.lines, batch.faults)

    def slice(self, start: int, stop: int) -> "_Run":
        faults = {row - start: message for row, message in self.faults.items() if start <= row < stop}
        return _Run(self.piece, [column.slice(start, stop) for column in self.columns], self.lines[start:stop], faults)


def _take(waiting: deque[_Run], count: int) -> list[_Run]:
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


def _part(runs: list[_Run], reading: Reading) -> Records:
    counts = [len(run.lines) for run in runs]
    piece = np.repeat(np.array([run.piece for run in runs], np.int32), counts)
    line = _joined([run.lines for run in runs], np.int64)
    good, rejects = np.ones(len(line), np.bool_), []
    for run, first in zip(runs, offsets_of(np.array(counts, np.int64)).tolist(), strict=False):
        for row in sorted(run.faults):
            good[first + row] = False
            rejects.append(Reject(run.piece, int(run.lines[row]), run.faults[row]))
    keep = good if rejects else slice(None)
    columns = []
    for at in range(len(reading.wanted)):
        values = _joined([run.columns[at].values for run in runs], np.uint8)
        columns.append(Texts(values, offsets_of(_joined([run.columns[at].lengths for run in runs], np.int64)[keep])))
    return Records(tuple(columns), piece[keep], line[keep], rejects)
