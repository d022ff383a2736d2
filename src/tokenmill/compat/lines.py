"""The load step for the two old line formats. Their rules differ from any source's, but the parts are the same."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from tokenmill.core.ragged import Texts
from tokenmill.core.storage.store import Store
from tokenmill.engine.group import Collection
from tokenmill.engine.runner import Runner
from tokenmill.sources import Piece, RawPart, Reject
from tokenmill.sources.content import content_of
from tokenmill.sources.inputs import FileFault
from tokenmill.sources.readers.framing import every_line
from tokenmill.stages.build import Build
from tokenmill.stages.cut import find_inputs
from tokenmill.stages.load import Load, Loaded, parts_of
from tokenmill.stages.parts import LoadedPart

_NOT_UTF8 = "not valid UTF-8. Save the file as UTF-8."


class BadLine(Exception):
    """Cause and remedy, without the file and line. It stops the run."""


class SkippedLine(Exception):
    """Why a line is left out and counted."""


class LoadLines(Load):
    """The load step of an old line format. A subclass says what cells a line gives."""

    columns: ClassVar[int]

    def cells(self, line: bytes) -> tuple[bytes, ...] | None:
        """None for a line that is no record."""
        raise NotImplementedError

    def run(self, store: Store) -> Loaded:
        (piece,) = self.pieces
        try:
            return Loaded(parts=tuple(self.put(raw, store) for raw in self._read(piece)))
        except FileFault as fault:
            # Here there is no recipe, in which the usual remedies could be set.
            message = _NOT_UTF8 if "encoding:" in fault.message else fault.message
            raise FileFault(message, fault.line).within(piece.file.name, piece.first_line) from None

    def _read(self, piece: Piece) -> Iterator[RawPart]:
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
                yield self._part(rows, skipped)
                rows, skipped, size = {}, [], 0
        yield self._part(rows, skipped)

    def _part(self, rows: dict[int, tuple[bytes, ...]], skipped: list[Reject]) -> RawPart:
        columns = tuple(Texts.from_bytes([cells[at] for cells in rows.values()]) for at in range(self.columns))
        return RawPart(columns, np.zeros(len(rows), np.int32), np.fromiter(rows, np.int64, len(rows)), skipped)


def load_lines(run: Runner, build: Build, kind: type[LoadLines]) -> Collection[LoadedPart]:
    """The parts of the build's one file, in order."""
    inputs = list(find_inputs(run, build))
    run.executor.expect(len(inputs))
    results = zip(inputs, run.parallel(map(kind.of, inputs)), strict=True)
    return Collection.of(
        (part for input, loaded in results for part in parts_of(build.schema, input, loaded)), run.store
    )
