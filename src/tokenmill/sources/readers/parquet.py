"""Parquet: only the wanted columns are read, and a record's line is its row number."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import numpy as np

from tokenmill.sources.fetching import CHUNK, check_unchanged, opened
from tokenmill.sources.inputs import FileFault, Piece, Reading, Wanted
from tokenmill.sources.readers.batch import SKIP, BadRecord, Batch, cell_of, missing_column, positions_of
from tokenmill.sources.readers.framing import Frames

# The sizes in a file's footer are of encoded values, which a dictionary can make far smaller than the text.
_MOST_ROWS = 1024
_NOT_TEXT = f"a cell is not valid UTF-8. Correct the record, {SKIP}"


def read(piece: Piece, reading: Reading) -> Iterator[Batch]:
    import pyarrow as pa

    with opened(piece.file) as stream:
        try:
            yield from _batches(stream, reading)
        except (pa.ArrowException, OSError) as error:
            if (type(error) is not OSError and isinstance(error, OSError)) or getattr(error, "errno", None):
                raise  # the storage failed; Arrow's own complaints about content have no errno
            check_unchanged(piece.file)
            cause = " ".join(str(error).split()).rstrip(".")
            raise FileFault(f"not valid Parquet ({cause}). Copy the file again, or correct its format.") from None
        check_unchanged(piece.file)


def _batches(stream: Any, reading: Reading) -> Iterator[Batch]:
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(stream, buffer_size=CHUNK, pre_buffer=False, page_checksum_verification=True)
    present, names = file.schema_arrow.names, []
    for column in reading.columns:
        if not (found := positions_of(column, present)):
            raise FileFault(missing_column(column, present))
        if len(found) > 1:
            raise FileFault(f"{len(found)} columns are named {column!r}. Rename all but one.")
        names.append(present[found[0]])
    first = 0
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        rows = min(max(CHUNK * group.num_rows // max(group.total_byte_size, 1), 1), _MOST_ROWS)
        for table in file.iter_batches(rows, [index], list(dict.fromkeys(names)), use_threads=False):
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
