"""Finding a table's delimiter, header and width from its first rows."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from tokenmill.sources.inputs import FileFault, MissingColumn, Reading
from tokenmill.sources.readers.batch import missing_column, positions_of
from tokenmill.sources.readers.tables.rows import Row

_MOST_TITLE_ROWS = 20


@dataclass(frozen=True)
class Shape:
    """A table's delimiter, header and widths. Records are the rows after `header`.

    A row has one of `widths` cells, and none filled beyond `widths[0]`. An absent column has no position.
    """

    delimiter: str
    header: Row | None
    widths: tuple[int, ...]
    positions: list[int | None]


@dataclass(frozen=True)
class _Trial:
    """The first rows as one delimiter divides them. `agreement` is the share of records with the usual `width`."""

    delimiter: str
    header: Row | None
    width: int
    agreement: float

    @property
    def is_table(self) -> bool:
        return self.width > 1 and self.agreement > 0.5


def shape_of(samples: Mapping[str, list[Row]], reading: Reading) -> Shape:
    """`samples` holds the first rows that are not empty under each possible delimiter, the format's own first."""
    names = [column for column in reading.required if isinstance(column, str)]
    trial = _by_names(samples, names) if reading.has_header and names else None
    if trial is None:
        trial = _by_widths(samples, reading.has_header)
    if trial.header is None:
        for column in reading.required:
            if column not in range(trial.width):
                line = samples[trial.delimiter][0].line
                raise MissingColumn(missing_column(column, range(trial.width)), line, range(trial.width))
        present = [int(column) if column in range(trial.width) else None for column in reading.columns]
        return Shape(trial.delimiter, None, (trial.width,), present)

    header, positions = trial.header, []
    if header.fault:
        raise FileFault(header.fault, header.line)
    for column in reading.columns:
        if not (found := positions_of(column, header.cells)) and column in reading.required:
            hint = "" if isinstance(column, int) else " If this row is no header, set header: false and give positions."
            raise MissingColumn(missing_column(column, header.cells) + hint, header.line, header.cells)
        if len(found) > 1:
            raise FileFault(f"{len(found)} columns are named {column!r}. Rename one, or give a position.", header.line)
        positions.append(found[0] if found else None)
    # Spreadsheets and scripts leave delimiters at the end of the header, of every record, or of both.
    named = max(at + 1 for at, cell in enumerate(header.cells) if cell.strip() or at in positions)
    if trial.width == len(header.cells):
        return Shape(trial.delimiter, header, (trial.width, named), positions)
    return Shape(trial.delimiter, header, (named, len(header.cells), max(trial.width, named)), positions)


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row.cells)


def _trial(delimiter: str, header: Row | None, records: list[Row]) -> _Trial:
    widths = Counter(len(row.cells) for row in records if not row.fault)
    if header and not header.fault:
        widths[len(header.cells)] += 1
    width, count = widths.most_common(1)[0] if widths else (1, 0)
    if header and widths[len(header.cells)] == count:
        width = len(header.cells)
    return _Trial(delimiter, header, width, count / max(len(records) + bool(header), 1))


def _by_names(samples: Mapping[str, list[Row]], names: list[str]) -> _Trial | None:
    """The first row with every wanted name, if all above it can be a title and so holds no record."""
    trials = []
    for delimiter, rows in samples.items():
        for at, row in enumerate(rows[:_MOST_TITLE_ROWS]):
            if all(positions_of(name, row.cells) for name in names) and _is_preamble(rows[:at], row):
                trials.append(_trial(delimiter, row, rows[at + 1 :]))
    fitting = [trial for trial in trials if trial.header and trial.is_table and _filled(trial.header) > 1]
    return next(iter(fitting or trials), None)


def _is_preamble(rows: list[Row], header: Row) -> bool:
    """Rows with fewer cells than the header. One may have as many, if an empty row sets it apart from real names."""
    full = sum(_filled(row) >= _filled(header) for row in rows)
    if full != 1:
        return full == 0
    set_apart = rows[-1].line + "".join(rows[-1].cells).count("\n") + 1 < header.line
    return set_apart and not any(cell.strip().isdecimal() for cell in header.cells)


def _by_widths(samples: Mapping[str, list[Row]], has_header: bool) -> _Trial:
    """The delimiter that gives most rows the same width. A header is the first row with more than a title's cell."""
    trials = []
    for delimiter, rows in samples.items():
        trial = _trial(delimiter, None, rows)
        if has_header and rows:
            wide = (
                at
                for at, row in enumerate(rows[:_MOST_TITLE_ROWS])
                if len(row.cells) > 1 and not _is_title(row, rows[at + 1 :])
            )
            at = next(wide, 0) if trial.is_table else 0
            trial = _trial(delimiter, rows[at], rows[at + 1 :])
        trials.append(trial)
    tables = sorted((trial for trial in trials if trial.is_table), key=lambda trial: -trial.agreement)
    if len(tables) > 1 and tables[0].agreement == tables[1].agreement:
        raise FileFault(
            f"both {tables[0].delimiter!r} and {tables[1].delimiter!r} divide the rows evenly. "
            "Set delimiter: for this source.",
            samples[tables[0].delimiter][0].line,
        )
    return next(iter(tables or trials))


def _is_title(row: Row, below: list[Row]) -> bool:
    """One cell at the left, padded to the table's width as a spreadsheet saves it."""
    return _filled(row) == 1 and bool(row.cells[0].strip()) and any(_filled(other) > 1 for other in below)
