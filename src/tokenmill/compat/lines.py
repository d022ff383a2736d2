"""The load step for the two old line formats. Their rules differ from any source's, but the parts are the same."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from tokenmill import sources as corpus
from tokenmill.engine.runner import Runner
from tokenmill.ragged import Texts
from tokenmill.sources import Piece, Reading, Records, Reject, Wanted
from tokenmill.sources.content import content_of
from tokenmill.sources.inputs import FileFault
from tokenmill.sources.readers.framing import every_line
from tokenmill.steps.job import Job
from tokenmill.steps.load import CutFile, Load, Loaded, Part
from tokenmill.storage.store import Store

_NOT_UTF8 = "not valid UTF-8. Save the file as UTF-8."


class BadLine(Exception):
    """Cause and remedy, without the place. It stops the run."""


class SkippedLine(Exception):
    """Why a line is left out and counted."""


class LoadLines(Load):
    """A subclass says what cells a line gives."""

    columns: ClassVar[int]

    def cells(self, line: bytes) -> tuple[bytes, ...] | None:
        """None for a line that is no record."""
        raise NotImplementedError

    def run(self, store: Store) -> Loaded:
        (piece,) = self.pieces
        try:
            return Loaded(parts=tuple(self._keep(records, store) for records in self._read(piece)))
        except FileFault as fault:
            # Here there is no recipe, in which the usual remedies could be set.
            message = _NOT_UTF8 if "encoding:" in fault.message else fault.message
            raise FileFault(message, fault.line).within(piece.file.name, piece.first_line) from None

    def _read(self, piece: Piece) -> Iterator[Records]:
        """One part, or several from a compressed file, which cannot be cut beforehand."""
        limit, size = self.reading.max_record_size, 0
        rows: dict[int, tuple[bytes, ...]] = {}
        skipped: list[Reject] = []
        for first, lines in every_line(content_of(piece, self.reading), limit):
            for number, line in enumerate(lines, first):
                try:
                    if len(line) > limit:
                        raise BadLine(f"this line is longer than {limit:,} bytes. Split it.")
                    if (cells := self.cells(line)) is not None:
                        rows[number] = cells
                except SkippedLine as why:
                    skipped.append(Reject(0, number, str(why)))
                except (BadLine, UnicodeDecodeError) as error:
                    raise FileFault(str(error) if isinstance(error, BadLine) else _NOT_UTF8, number) from None
            size += sum(map(len, lines)) + len(lines)
            if piece.file.compression and size >= self.reading.part_size:
                yield self._records(rows, skipped)
                rows, skipped, size = {}, [], 0
        yield self._records(rows, skipped)

    def _records(self, rows: dict[int, tuple[bytes, ...]], skipped: list[Reject]) -> Records:
        columns = tuple(Texts.from_bytes([cells[at] for cells in rows.values()]) for at in range(self.columns))
        return Records(columns, np.zeros(len(rows), np.int32), np.fromiter(rows, np.int64, len(rows)), skipped)


def load_lines(job: Job, kind: type[LoadLines], run: Runner) -> Iterator[Part]:
    """The parts of the job's one file, in order."""
    recipe, ((file,),) = job.recipe, job.files
    wanted = tuple(Wanted(column=at, joiner="") for at in range(kind.columns))
    reading = Reading.of(recipe.sources[0], recipe.clean, wanted, recipe.part_size)
    shared: dict[str, Any] = {"files": (file.name,), "reading": reading}
    pieces = [Piece(file=file)]
    if corpus.needs_cutting(file, reading):
        pieces = [Piece(file=file, cut=cut) for cut in run.one(CutFile(label=file.name, file=file, **shared)).cuts]
    loads = [
        kind(label=f"{file.name}:{piece.first_line}", pieces=(piece,), checks=(), skip_bad=False, **shared)
        for piece in pieces
    ]
    run.parts, index = len(loads), 0
    for step, (loaded,) in run.each(loads, lambda step: [step]):
        run.parts += len(loaded.parts) - 1
        for stored in loaded.parts:
            yield Part(index, 0, step.pieces, stored, step.label)
            index += 1
