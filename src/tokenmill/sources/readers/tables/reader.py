"""CSV and TSV. Every cell is text, exactly as written: `NA`, `null` and `007` mean nothing special."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from tokenmill.sources.content import content_of
from tokenmill.sources.fetching import CHUNK
from tokenmill.sources.inputs import FileFault, Readable, Reading
from tokenmill.sources.readers import framing
from tokenmill.sources.readers.batch import SKIP, Batch, columns_in, too_large, wrong_bytes
from tokenmill.sources.readers.cells import cell_of, cells_of_texts
from tokenmill.sources.readers.paths import WHOLE
from tokenmill.sources.readers.tables.header import Shape, shape_of
from tokenmill.sources.readers.tables.rows import Row, quoted_rows, unquoted_rows

_SAMPLE_LINES = 200
_SAMPLE_SIZE = 4 << 20
_NO_CONTENT = ',;\t" '
_QUOTED_HINT = "A cell looks quoted, and format: csv reads such cells: set that for this source, or correct the row."
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_BROKEN_CELL = re.compile(r'(?:[^\n]*?\t)??"(?:[^"\t\n]|"")*+[\t\n](?:[^"]|"")*+"(?![^\t\n])')
"""A row with a quoted cell that holds a tab or a line break."""
_MOST_LINES_IN_CELL = 100
_EXCEL_DELIMITER = re.compile(r'"?sep=(.)"?')


@dataclass(frozen=True)
class Dialect:
    """A way to write rows. `spaced` is for tables typed as `a, b, c`, where the space is part of the delimiter."""

    delimiters: str
    quoted: bool
    spaced: bool = False

    def rows(self, lines: Iterable[str], delimiter: str, limit: int) -> Iterator[Row]:
        """The rows that are not empty."""
        rows = quoted_rows(lines, delimiter, limit, self.spaced) if self.quoted else unquoted_rows(lines, delimiter)
        return (row for row in rows if any(map(str.strip, row.cells)))


CSV = Dialect(",;\t", quoted=True)
TSV = Dialect("\t", quoted=False)


def read(dialect: Dialect, readable: Readable, reading: Reading) -> Iterator[Batch]:
    limit = reading.max_record_size
    runs = framing.every_line(content_of(readable, reading, needs_lf=False), limit)
    lines = chain.from_iterable(b"\n".join(run).decode(errors="surrogateescape").split("\n") for _, run in runs)
    head = _head(lines)
    if len(head) == 1:
        head = head[0].split("\r")  # as spreadsheets on a Mac can still save it
    if head and (stated := _EXCEL_DELIMITER.fullmatch(head[0])):
        head[0], dialect = "", replace(dialect, delimiters=stated[1])
    if not any(line.strip(_NO_CONTENT) for line in head):
        if any(line.strip(_NO_CONTENT) for line in lines):
            raise FileFault("the table starts with megabytes of empty rows. Remove them.", 0)
        return
    dialect, shape = _examine(head, dialect, reading)
    if reading.header is None and reading.required and all(isinstance(column, int) for column in reading.required):
        raise FileFault(
            "the columns are read by position, so nothing shows whether this row is a header or the first record. "
            "Set header: true or header: false for this source.",
            shape.header.line if shape.header else 0,
        )
    for rows in _in_chunks(_records(dialect.rows(chain(head, lines), shape.delimiter, limit), shape.header)):
        batch = _batch(rows, shape, dialect, reading)
        if not dialect.quoted and reading.format is None and (quoted := _first_quoted(rows, batch, shape)):
            raise FileFault(
                "a cell is quoted here as a spreadsheet or csv.writer quotes it, and in a TSV those quotes would be "
                "text. Set format: csv for this source to read quoted cells, or format: tsv to keep the quotes.",
                quoted.line,
            )
        yield batch


def _records(rows: Iterator[Row], header: Row | None) -> Iterator[Row]:
    if header is None:
        return rows
    # Tables that were joined with `cat` repeat their header.
    return (row for row in rows if row.line > header.line and (row.cells != header.cells or len(row.cells) == 1))


def _in_chunks(records: Iterator[Row]) -> Iterator[list[Row]]:
    rows, size = [], 0
    for row in records:
        rows.append(row)
        size += sum(map(len, row.cells)) + 32 * len(row.cells)
        if size >= CHUNK:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows


def _first_quoted(rows: list[Row], batch: Batch, shape: Shape) -> Row | None:
    """Speech is in quotes too. So it takes a doubled quote, a column of quoted cells, or a row that a quote breaks."""
    good = [row for at, row in enumerate(rows) if at not in batch.faults]
    for position in (position for position in shape.positions if position is not None):
        quoted = [row for row in good if row.cells[position][:1] == '"' and _QUOTED.fullmatch(row.cells[position])]
        if len(quoted) == len(good) > 1:
            return quoted[0]
        if doubled := next((row for row in quoted if '""' in row.cells[position][1:-1]), None):
            return doubled
    for at in sorted({max(at - above, 0) for at in batch.faults for above in (0, 1)}):
        onward = ("\t".join(row.cells) for row in rows[at : at + _MOST_LINES_IN_CELL])
        if _has_open_quote(rows[at]) and _BROKEN_CELL.match("\n".join(onward)):
            return rows[at]
    return None


def _examine(head: list[str], dialect: Dialect, reading: Reading) -> tuple[Dialect, Shape]:
    try:
        shape = _shape(head, dialect, reading)
    except FileFault as fault:
        # Wrong bytes explain a header that was not found better than a list of garbled names does.
        top = framing.Frames.one(_bytes(head[: (fault.line or 0) + 1]), 0)
        if len(top.records[0]) <= reading.max_record_size and Batch.screened(top, reading).faults:
            raise FileFault(f"{wrong_bytes(reading)}.", int(top.lines[0])) from None
        if any(len(line) > reading.max_record_size for line in head[: (fault.line or 0) + 1]):
            raise FileFault(f"{too_large(reading)}.", fault.line) from None
        if dialect == TSV and reading.has_header and all(isinstance(column, str) for column in reading.columns):
            # Names that are found only with quotes or commas show that the file is a CSV under another name.
            with suppress(FileFault):
                return CSV, _shape(head, CSV, reading)
        raise
    if dialect.quoted and shape.header and all(cell[:1] == " " for cell in shape.header.cells[1:] or [""]):
        rows = dialect.rows(head[shape.header.line :], shape.delimiter, reading.max_record_size)
        spaced = [cell[0] == " " for row in rows for cell in row.cells[1:] if cell]
        if sum(spaced) > 0.75 * len(spaced):
            dialect = replace(dialect, delimiters=shape.delimiter, spaced=True)
            shape = _shape(head, dialect, reading)
    return dialect, shape


def _shape(head: list[str], dialect: Dialect, reading: Reading) -> Shape:
    samples = {
        delimiter: list(dialect.rows(head, delimiter, reading.max_record_size)) or [Row(0, [""])]
        for delimiter in reading.delimiter or dialect.delimiters
    }
    return shape_of(samples, reading)


def _head(lines: Iterator[str]) -> list[str]:
    head, filled, size = [], 0, 0
    for line in lines:
        head.append(line)
        filled += bool(line.strip(_NO_CONTENT))
        size += len(line) + 1
        if filled >= _SAMPLE_LINES or size >= _SAMPLE_SIZE:
            break
    return head


def _bytes(lines: list[str], joiner: str = "\n") -> bytes:
    return joiner.join(lines).encode(errors="surrogateescape")


def _batch(rows: list[Row], shape: Shape, dialect: Dialect, reading: Reading) -> Batch:
    frames = framing.Frames([_bytes(row.cells, "\t") for row in rows], np.array([row.line for row in rows], np.int64))
    batch = Batch.screened(frames, reading)
    width = shape.widths[0]
    for at, row in enumerate(rows):
        if row.fault:
            batch.faults.setdefault(at, row.fault)
        elif len(row.cells) != width and (len(row.cells) not in shape.widths or "".join(row.cells[width:]).strip()):
            remedy = f"Correct the row, check the delimiter ({shape.delimiter!r}), {SKIP}"
            if not dialect.quoted and any(map(_has_open_quote, rows[max(at - 1, 0) : at + 1])):
                remedy = _QUOTED_HINT
            batch.faults.setdefault(at, f"this row has {columns_in(row.cells)}, not {width}. {remedy}")
    for position, want in zip(shape.positions, reading.wanted, strict=True):
        if want.column == WHOLE:
            names = shape.header.cells if shape.header else None
            good = ([] if at in batch.faults else row.cells[:width] for at, row in enumerate(rows))
            records = (dict(zip(names, cells, strict=False)) if names else cells for cells in good)
            batch.cells.append([cell_of(record, WHOLE, want) for record in records])
            continue
        texts = None
        if position is not None:
            texts = [b"" if at in batch.faults else row.cells[position].encode() for at, row in enumerate(rows)]
        batch.cells.append(cells_of_texts(texts, len(rows), want))
    return batch


def _has_open_quote(row: Row) -> bool:
    """Whether a cell could be the start or the end of a quoted one, which holds a tab or a line break."""
    return any(cell.count('"') % 2 and '"' in (cell[0], cell[-1]) for cell in row.cells)
