"""One file for each column, read side by side: line n of every file makes record n."""

from collections.abc import Iterator
from itertools import chain, zip_longest

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.sources.content import content_of
from tokenmill.sources.fetching import CHUNK
from tokenmill.sources.inputs import FileFault, InputFile, Piece, Readable, Reading
from tokenmill.sources.readers import framing
from tokenmill.sources.readers.batch import Batch, missing_column, positions_of
from tokenmill.sources.readers.cells import cells_of_texts


def read(piece: Readable, reading: Reading) -> Iterator[Batch]:
    assert isinstance(piece, Piece)
    names = [name for name, _ in piece.file.columns]
    files = [file for _, file in piece.file.columns]
    positions = [next(iter(positions_of(column, names)), None) for column in reading.columns]
    for column in reading.required:
        if not positions_of(column, names):
            raise FileFault(missing_column(column, names))

    rows: list[tuple[bytes, ...]] = []
    numbers, size = [], 0
    for number, row in enumerate(zip_longest(*(chain.from_iterable(_lines(file, reading)) for file in files))):
        # A blank line still counts, or every later pair would be wrong. Only a row of them is no record.
        if any(cell and not cell.isspace() for cell in row):
            if None in row:
                raise _unequal(row, files, number)
            rows.append(row)
            numbers.append(number)
            size += sum(map(len, row))
            if size >= CHUNK:
                yield _batch(rows, numbers, piece.file, positions, reading)
                rows, numbers, size = [], [], 0
    if rows:
        yield _batch(rows, numbers, piece.file, positions, reading)


def _unequal(row: tuple[bytes | None, ...], files: list[InputFile], number: int) -> InputError:
    """A fault of the whole source: the missing line could be any, and every record after it would be wrong."""
    longer = next(file for file, cell in zip(files, row, strict=True) if cell and not cell.isspace())
    shorter = files[row.index(None)]
    message = f"the parallel files are of unequal length: {shorter.name} has no such line. Give each the same lines."
    return FileFault(message, number).within(longer.name)


def _lines(file: InputFile, reading: Reading) -> Iterator[list[bytes]]:
    try:
        for _, run in framing.every_line(content_of(Piece(file=file), reading), reading.max_record_size):
            yield run
    except FileFault as fault:
        raise fault.within(file.name) from None


def _batch(
    rows: list[tuple[bytes, ...]],
    numbers: list[int],
    whole: InputFile,
    positions: list[int | None],
    reading: Reading,
) -> Batch:
    lines = np.array(numbers, np.int64)
    columns = [list(column) for column in zip(*rows, strict=True)]
    faults: dict[int, tuple[int, str]] = {}
    for at, column in enumerate(columns):
        for row, message in Batch.screened(framing.Frames(column, lines), reading).faults.items():
            faults.setdefault(row, (at, message))
    if faults and reading.bad_records == "fail":
        at, message = faults[min(faults)]
        raise FileFault(message, numbers[min(faults)]).within(whole.columns[at][1].name)
    messages = {row: f"column {whole.columns[at][0]!r}: {message}" for row, (at, message) in faults.items()}
    wanted = [
        cells_of_texts(None if at is None else columns[at], len(rows), want)
        for at, want in zip(positions, reading.wanted, strict=True)
    ]
    return Batch(list(map(b"\t".join, zip(*columns, strict=True))), lines, wanted, messages)
