"""Signs that a table is not read as it was meant. They change no record, and give notes and hints."""

import re

from tokenmill.sources.readers.tables.rows import Row

_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_SENTENCE = re.compile(r".{41}|(\S+ +){4}\S|.*[?!。？！，]|.* .*\.$", re.DOTALL)


def count_quoted(cells: list[str]) -> int:
    """How many of a column's cells look quoted. Speech is in quotes too, so it takes a doubled quote, or every cell."""
    quoted = [cell for cell in cells if cell.startswith('"') and _QUOTED.fullmatch(cell)]
    is_certain = len(quoted) == len(cells) > 1 or any('""' in cell[1:-1] for cell in quoted)
    return len(quoted) if is_certain else 0


def has_open_quote(row: Row) -> bool:
    """Whether a cell could be the start or the end of a quoted one, which holds a tab or a line break."""
    return any(cell.count('"') % 2 and '"' in (cell[0], cell[-1]) for cell in row.cells)


def looks_like_record(header: Row, records: list[Row]) -> bool:
    """Whether a header has a number, a sentence, or a value that its column holds again, as a label would be."""
    cells = [cell.strip() for cell in header.cells]
    if [cell for cell in cells if cell] == [str(at) for at in range(sum(map(bool, cells)))]:
        return False  # the names that pandas gives to columns without any
    repeated = any(
        cell and cell == below.strip() for row in records for cell, below in zip(cells, row.cells, strict=False)
    )
    return repeated or any(_NUMBER.fullmatch(cell) or _SENTENCE.match(cell) for cell in cells)
