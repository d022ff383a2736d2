"""What Parquet and Arrow have in common: Arrow's batches as records. A record's line is its row number."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from msgspec import Raw

from tokenmill.core.errors import TokenmillError
from tokenmill.core.ragged import Array, Texts, copy_spans, offsets_of
from tokenmill.core.settings import as_list
from tokenmill.sources.fetching import CHUNK
from tokenmill.sources.inputs import FileFault, MissingColumn, Reading, Wanted
from tokenmill.sources.readers.arrow_types import class_names, is_json, parser_of, with_times_as_integers
from tokenmill.sources.readers.batch import SKIP, BadRecord, Batch, PackedBatch, missing_column, positions_of
from tokenmill.sources.readers.cells import cell_of, cells_of_texts
from tokenmill.sources.readers.framing import Frames
from tokenmill.sources.readers.paths import ABSENT, WHOLE, find, index_in, paths_in, splits_of

# A file's sizes are of encoded values, which a dictionary can make far smaller than the text.
_MOST_ROWS = 1024
_NO_CLASS = -1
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


class Place(NamedTuple):
    """Where a wanted column is: in the file's column `name`, at the path `rest`."""

    name: str
    rest: str | None


def places_in(schema: Any, reading: Reading) -> list[Place | None]:
    """Each wanted column's place. Only one that is not required may have none."""
    places = [place_of(column, schema) for column in reading.columns]
    for column, want, place in zip(reading.columns, reading.wanted, places, strict=True):
        if place is None and want.required:
            raise MissingColumn(missing_column(column, paths_in(_outline(schema))), present=schema.names)
    return places


def names_to_read(schema: Any, places: list[Place | None]) -> list[str]:
    """In the file's order. With none wanted, the first still counts the rows."""
    wanted = {place.name for place in places if place}
    return [name for name in schema.names if name in wanted or WHOLE in wanted] or list(schema.names[:1])


def place_of(column: str | int, schema: Any) -> Place | None:
    if column == WHOLE:
        return Place(WHOLE, None)
    present: list[str] = schema.names
    for name, rest in splits_of(column) if isinstance(column, str) else [(column, None)]:
        if (found := positions_of(name, present)) and _can_have(schema.field(found[0]).type, rest):
            if (count := max(len(found), present.count(present[found[0]]))) > 1:
                raise FileFault(f"{count} columns are named {present[found[0]]!r}. Rename all but one.")
            return Place(present[found[0]], rest)
    return None


def _can_have(kind: Any, path: str | None) -> bool:
    import pyarrow as pa

    if path is None or pa.types.is_map(kind) or is_json(kind):
        return True
    if pa.types.is_struct(kind):
        members = {member.name: member.type for member in kind}
        return any(key in members and _can_have(members[key], rest) for key, rest in splits_of(path))
    step, rest = splits_of(path)[-1]
    return kind.num_fields == 1 and index_in(step) is not None and _can_have(kind.field(0).type, rest)


def _outline(kind: Any) -> object:
    """A value in the shape of a schema or a type."""
    import pyarrow as pa

    if isinstance(kind, pa.Schema | pa.StructType):
        return {member.name: _outline(member.type) for member in kind}
    return [_outline(kind.field(0).type)] if kind.num_fields and not pa.types.is_map(kind) else None


def rows_at_once(rows: int, size: int) -> int:
    """How many of so many rows, of this size in all, make about a chunk."""
    return min(max(CHUNK * rows // max(size, 1), 1), _MOST_ROWS)


def batches_of(tables: Iterator[Any], places: list[Place | None], reading: Reading) -> Iterator[Batch | PackedBatch]:
    """A record, which decides where parts end, is its cells with tabs between them."""
    first = 0
    for table in tables:
        if table.num_rows:
            lines = np.arange(first, first := first + table.num_rows)
            yield _packed(table, places, lines, reading) or _unpacked(table, places, lines, reading)


def _packed(table: Any, places: list[Place | None], lines: Array, reading: Reading) -> PackedBatch | None:
    """The rows with their text still in Arrow's buffers, unless they have no such text or one of them is bad."""
    wanted = list(zip(places, reading.wanted, strict=True))
    strings = [None if want.as_json else _strings(table, place) for place, want in wanted]
    if reading.normalize or not any(strings):
        return None
    faults: dict[int, str] = {}
    columns = [
        texts or Texts.from_bytes(_cells(table, place, want, faults))
        for texts, (place, want) in zip(strings, wanted, strict=True)
    ]
    records = _with_tabs(columns)
    if faults or records.lengths.max() > reading.max_record_size or not _is_text(records):
        return None
    return PackedBatch(records.values, records.offsets[:-1], records.offsets[1:], lines, columns)


def _strings(table: Any, place: Place | None) -> Texts | None:
    """A view of a column that has a string or bytes in every row. They may not be valid UTF-8."""
    import pyarrow as pa

    if place is None or place.name == WHOLE:
        return None
    array, _ = _inside_structs(table, place)
    kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
    if kind not in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view()):
        return None
    if pa.types.is_dictionary(array.type):
        array = array.dictionary.cast(pa.large_binary()).take(array.indices)
    if array.null_count:
        return None
    array = array.cast(pa.large_binary())
    _, bounds, data = array.buffers()
    offsets = np.frombuffer(bounds, np.int64, len(array) + 1, 8 * array.offset)
    values = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    # In an Arrow file the buffer is a piece of the whole batch, and a view would keep its images, say, in memory.
    is_small_piece = data and data.parent and data.parent.size > 2 * data.size
    return Texts(values.copy() if is_small_piece else values, offsets - offsets[0])


def _with_tabs(columns: list[Texts]) -> Texts:
    if len(columns) == 1:
        return columns[0]
    offsets = offsets_of(sum((column.lengths + 1 for column in columns[1:]), columns[0].lengths))
    values, at = np.full(offsets[-1], ord("\t"), np.uint8), offsets[:-1]
    for column in columns:
        copy_spans(column.values, column.offsets[:-1], column.lengths, values, at)
        at = at + column.lengths + 1
    return Texts(values, offsets)


def _is_text(texts: Texts) -> bool:
    import pyarrow as pa

    buffers = [None, pa.py_buffer(texts.offsets), pa.py_buffer(texts.values)]
    try:
        pa.Array.from_buffers(pa.large_string(), len(texts), buffers).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _unpacked(table: Any, places: list[Place | None], lines: Array, reading: Reading) -> Batch:
    faults: dict[int, str] = {}
    cells = [_cells(table, place, want, faults) for place, want in zip(places, reading.wanted, strict=True)]
    batch = Batch.screened(Frames(list(map(b"\t".join, zip(*cells, strict=True))), lines.copy()), reading)
    batch.cells, batch.faults, batch.lines = cells, batch.faults | faults, lines
    return batch


def _inside_structs(table: Any, place: Place) -> tuple[Any, str | None]:
    """The array that a path leads to through structs, and what is left of the path."""
    import pyarrow as pa

    array, rest = table[place.name], place.rest
    while rest is not None and pa.types.is_struct(array.type):
        members = {member.name: (at, member.type) for at, member in enumerate(array.type)}
        key, rest = next(way for way in splits_of(rest) if way[0] in members and _can_have(members[way[0]][1], way[1]))
        array = array.flatten()[members[key][0]]
    return array, rest


def _cells(table: Any, place: Place | None, want: Wanted, faults: dict[int, str]) -> list[bytes]:
    import pyarrow as pa

    if place is None:
        return cells_of_texts(None, table.num_rows, want)
    if place.name == WHOLE:
        columns = [_cells(table, Place(name, None), want, faults) for name in table.column_names]
        rows = zip(*columns, strict=True)
        return [cell_of(dict(zip(table.column_names, map(Raw, row), strict=True)), WHOLE, want) for row in rows]
    (array, rest), name = _inside_structs(table, place), ".".join(filter(None, place))
    if array.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        array = array.cast(pa.large_binary())
        if not array.null_count and not want.as_json:
            return list(array.to_pylist())
    cells, parse = [], parser_of(array.type, want.as_json)
    has_classes = not want.as_json and class_names(table.schema, name) is not None
    for row, scalar in enumerate(with_times_as_integers(array)):
        try:
            whole = scalar.as_py(maps_as_pydicts="lossy")
            if (value := find(whole := parse(whole) if parse else whole, rest)) is ABSENT and want.required:
                raise BadRecord(missing_column(name, paths_in({name.removesuffix(f".{rest}"): whole})))
            if has_classes and _NO_CLASS in as_list(value):
                raise BadRecord(f"column {name!r} holds {_NO_CLASS}, which stands for no label. Fill it in, {SKIP}")
            cells.append(cell_of(_text_of(value, want) if isinstance(value, bytes) else value, name, want))
        except (BadRecord, UnicodeDecodeError) as error:
            faults.setdefault(row, str(error) if isinstance(error, BadRecord) else _NOT_TEXT)
            cells.append(b"")
    return cells


def _text_of(data: bytes, want: Wanted) -> str | bytes:
    """Bytes that are no text can still be carried. JSON then has them in base64."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        if want.as_json:
            return data
        raise
