"""What Parquet and Arrow have in common: Arrow's batches as records. A record's line is its row number."""

from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

import numpy as np

from tokenmill.errors import TokenmillError
from tokenmill.sources.fetching import CHUNK
from tokenmill.sources.inputs import FileFault, Reading, Wanted
from tokenmill.sources.readers.batch import SKIP, BadRecord, Batch, missing_column, positions_of
from tokenmill.sources.readers.cells import cell_of
from tokenmill.sources.readers.framing import Frames

# A file's sizes are of encoded values, which a dictionary can make far smaller than the text.
_MOST_ROWS = 1024
_NOT_TEXT = f"a cell is not valid UTF-8. Store it as UTF-8, {SKIP}"


@contextmanager
def refusing_invalid(format: str) -> Iterator[None]:
    """Turn pyarrow's complaints about content into a fault of the file."""
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, OSError, ValueError) as error:
        # Those of its complaints that are OSErrors have no errno, and no class of their own.
        is_storage = isinstance(error, OSError) and (type(error) is not OSError or error.errno)
        if is_storage or isinstance(error, TokenmillError):
            raise
        cause = " ".join(str(error).split()).rstrip(".")
        raise FileFault(f"not valid {format} ({cause}). Copy the file again, or correct its format.") from None


def names_in(present: list[str], reading: Reading) -> list[str]:
    """What the file calls each wanted column."""
    names = []
    for column in reading.columns:
        if not (found := positions_of(column, present)):
            raise FileFault(missing_column(column, present))
        if (count := max(len(found), present.count(present[found[0]]))) > 1:
            raise FileFault(f"{count} columns are named {present[found[0]]!r}. Rename all but one.")
        names.append(present[found[0]])
    return names


def rows_at_once(rows: int, size: int) -> int:
    """How many of so many rows, of this size in all, make about a chunk."""
    return min(max(CHUNK * rows // max(size, 1), 1), _MOST_ROWS)


def batches_of(tables: Iterator[Any], names: list[str], reading: Reading) -> Iterator[Batch]:
    first = 0
    for table in tables:
        if not table.num_rows:
            continue
        faults: dict[int, str] = {}
        cells = [_cells(table[name], name, want, faults) for name, want in zip(names, reading.wanted, strict=True)]
        records = list(map(b"\t".join, zip(*cells, strict=True)))
        batch = Batch.screened(Frames(records, np.arange(first, first + table.num_rows)), reading)
        batch.cells, batch.faults = cells, batch.faults | faults
        batch.lines = np.arange(first, first + table.num_rows)
        yield batch
        first += table.num_rows


def _cells(array: Any, name: str, want: Wanted, faults: dict[int, str]) -> list[bytes]:
    import pyarrow as pa

    if array.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()) and not array.null_count:
        return list(array.cast(pa.large_binary()).to_pylist())
    cells = []
    for row, scalar in enumerate(array):
        try:
            value = scalar.as_py()
            value = float(value) if isinstance(value, Decimal) else value
            cells.append(value if isinstance(value, bytes) else cell_of(value, name, want))
        except (BadRecord, UnicodeDecodeError) as error:
            faults.setdefault(row, str(error) if isinstance(error, BadRecord) else _NOT_TEXT)
            cells.append(b"")
    return cells
