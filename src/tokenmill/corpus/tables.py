"""CSV and TSV. Every cell is text, exactly as written: `NA`, `null` and `007` mean nothing special."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from tokenmill.corpus import framing
from tokenmill.corpus.batch import SKIP, Batch
from tokenmill.corpus.content import content_of
from tokenmill.corpus.inputs import FileFault, Piece, Reading
from tokenmill.corpus.storage import CHUNK
from tokenmill.corpus.table_header import Shape, shape_of
from tokenmill.corpus.table_rows import Row, quoted_rows, unquoted_rows

_SAMPLE_LINES = 200
_SAMPLE_SIZE = 4 << 20
_EXCEL_DELIMITER = re.compile(r'"?sep=(.)"?')


@dataclass(frozen=True)
class Dialect:
    delimiters: str
    quoted: bool

    def rows(self, lines: Iterable[str], delimiter: str, limit: int) -> Iterator[Row]:
        """The rows that are not empty."""
        rows = quoted_rows(lines, delimiter, limit) if self.quoted else unquoted_rows(lines, delimiter)
        return (row for row in rows if any(map(str.strip, row.cells)))


CSV = Dialect(",;\t", quoted=True)
TSV = Dialect("\t", quoted=False)


def read(dialect: Dialect, piece: Piece, reading: Reading) -> Iterator[Batch]:
    limit = reading.max_record_size
    runs = framing.every_line(content_of(piece, reading), limit)
    lines = chain.from_iterable(b"\n".join(run).decode(errors="surrogateescape").split("\n") for _, run in runs)
    head = _head(lines)
    delimiters = reading.delimiter or dialect.delimiters
    if head and (stated := _EXCEL_DELIMITER.fullmatch(head[0])):
        head[0], delimiters = "", reading.delimiter or stated[1]
    samples = {delimiter: rows for delimiter in delimiters if (rows := list(dialect.rows(head, delimiter, limit)))}
    if len(samples) < len(delimiters):
        if any(line.strip(f"{delimiters} ") for line in lines):
            raise FileFault("the table starts with megabytes of empty rows. Remove them.", 0)
        return
    try:
        shape = shape_of(samples, reading)
    except FileFault:
        # Wrong bytes explain a header that was not found better than a list of garbled names does.
        top = framing.Frames.one(_bytes(head[: samples[delimiters[0]][0].line + 1]), 0)
        if faults := Batch.screened(top, reading).faults:
            raise FileFault(faults[0].partition(", or ")[0] + ".", int(top.lines[0])) from None
        raise

    rows, size = [], 0
    header = shape.header
    for row in dialect.rows(chain(head, lines), shape.delimiter, limit):
        # Tables that were joined with `cat` repeat their header.
        if header and (row.line <= header.line or (row.cells == header.cells and len(row.cells) > 1)):
            continue
        rows.append(row)
        size += sum(map(len, row.cells)) + 32 * len(row.cells)
        if size >= CHUNK:
            yield _batch(rows, shape, reading)
            rows, size = [], 0
    if rows:
        yield _batch(rows, shape, reading)


def _head(lines: Iterator[str]) -> list[str]:
    head, filled, size = [], 0, 0
    for line in lines:
        head.append(line)
        filled += bool(line.strip(',;\t "'))
        size += len(line) + 1
        if filled >= _SAMPLE_LINES or size >= _SAMPLE_SIZE:
            break
    return head


def _bytes(lines: list[str], joiner: str = "\n") -> bytes:
    return joiner.join(lines).encode(errors="surrogateescape")


def _batch(rows: list[Row], shape: Shape, reading: Reading) -> Batch:
    frames = framing.Frames([_bytes(row.cells, "\t") for row in rows], np.array([row.line for row in rows], np.int64))
    batch = Batch.screened(frames, reading)
    width = shape.widths[0]
    for at, row in enumerate(rows):
        if row.fault:
            batch.faults.setdefault(at, row.fault)
        elif len(row.cells) != width and (len(row.cells) not in shape.widths or "".join(row.cells[width:]).strip()):
            count = f"{len(row.cells)} column{'s' * (len(row.cells) != 1)}"
            remedy = f"Correct the row, check the delimiter ({shape.delimiter!r}), {SKIP}"
            batch.faults.setdefault(at, f"this row has {count}, not {width}. {remedy}")
    batch.cells = [
        [b"" if at in batch.faults else row.cells[position].encode() for at, row in enumerate(rows)]
        for position in shape.positions
    ]
    return batch
