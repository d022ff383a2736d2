"""Records that are JSON values: objects, lists or bare strings.

A batch is first decoded with no Python code run for each record. Only if that fails is it taken record by record.
"""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from tokenmill.core.ragged import Array, Texts
from tokenmill.sources.inputs import Reading
from tokenmill.sources.readers.batch import SKIP, BadRecord, Batch, missing_column
from tokenmill.sources.readers.cells import cell_of, decode_value, spelt_number
from tokenmill.sources.readers.framing import Frames
from tokenmill.sources.readers.json.arrays import nests_deeper
from tokenmill.sources.readers.paths import ABSENT, find, paths_in, splits_of
from tokenmill.sources.readers.plain import beyond_text, is_the_text

MAX_DEPTH = 256
_FEW_RECORDS = 16
_TOO_DEEP = f"the JSON is nested more than {MAX_DEPTH} deep. Flatten the record, {SKIP}"
_SURROGATE = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)
_STRING_OR_NON_FINITE = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|(NaN|-?Infinity)')


def decode(framed: Iterable[Frames], reading: Reading) -> Iterator[Batch]:
    free_line = 0
    for frames in framed:
        batch = Batch.screened(frames, reading)
        if batch.faults or not _decode_together(batch, reading):
            _decode_apart(batch, reading)
        _refuse_deep(batch, reading)
        if not (batch.faults and reading.bad_records == "fail"):  # an error names the line that an editor shows
            batch.lines = _one_to_a_line(batch.lines, free_line)
        free_line = int(batch.lines[-1]) + 1
        yield batch


def _one_to_a_line(lines: Array, first_free: int) -> Array:
    """Records that share a line are numbered on from it, so that a file and a line always name one record.

    The lines 0 0 0 7 7 become 0 1 2 7 8.
    """
    positions = np.arange(len(lines))
    numbered: Array = np.maximum.accumulate(np.maximum(lines - positions, first_free)) + positions
    return numbered


@lru_cache(maxsize=64)
def _object_decoder(
    columns: tuple[str | int, ...], unparsed: frozenset[str | int] = frozenset()
) -> tuple[Callable[[bytes], Any], list[Callable[[Any], Any]]] | None:
    """A decoder that skips the keys nobody wants, and a getter for each column. msgspec takes only plain keys."""
    if any(isinstance(column, int) or re.search(r'["\\\x00-\x1f]', column) for column in columns):
        return None
    keys = dict.fromkeys(key for column in columns for key, _ in splits_of(str(column)))
    fields = {key: f"key{at}" for at, key in enumerate(keys)}
    rename = {field: key for key, field in fields.items()}
    kinds = {key: msgspec.Raw if key in unparsed else Any for key in keys}
    record = msgspec.defstruct(
        "Record", [(field, kinds[key], ABSENT) for field, key in rename.items()], rename=rename, gc=False
    )
    getters = [_getter([(fields[key], rest) for key, rest in splits_of(str(column))]) for column in columns]
    return msgspec.json.Decoder(record, float_hook=spelt_number).decode, getters


def _getter(ways: list[tuple[str, str | None]]) -> Callable[[Any], Any]:
    def get(record: Any) -> Any:
        for field, rest in ways:
            if (value := getattr(record, field)) is not ABSENT and (value := find(value, rest)) is not ABSENT:
                return value
        return ABSENT

    return attrgetter(ways[0][0]) if len(ways) == 1 else get


def _left_unparsed(reading: Reading) -> frozenset[str | int]:
    """The keys whose JSON is handed on as the file spells it. Only composers require JSON, and they parse it."""
    pairs = list(zip(reading.columns, reading.wanted, strict=True))
    parsed = (column for column, want in pairs if not (want.as_json and want.required) or "." in str(column))
    return frozenset(reading.columns) - {key for column in parsed for key, _ in splits_of(str(column))}


def _decode_together(batch: Batch, reading: Reading) -> bool:
    if (decoder := _object_decoder(reading.columns, unparsed := _left_unparsed(reading))) is None:
        return False
    parse, getters = decoder
    try:
        objects = list(map(parse, batch.records))
        batch.cells = []
        for get, column, want in zip(getters, reading.columns, reading.wanted, strict=True):
            values = list(map(get, objects))
            if not want.as_json and set(map(type, values)) == {str}:
                batch.cells.append(list(map(str.encode, values)))
            elif want.required and ABSENT in values:
                return False
            elif column in unparsed:
                batch.cells.append(list(map(bytes, values)))
            elif want.as_json and values.count(ABSENT) == len(values):
                batch.cells.append([b"null"] * len(values))
            else:
                batch.cells.append([cell_of(value, column, want) for value in values])
    except (msgspec.DecodeError, RecursionError, BadRecord):
        return False
    return True


def _decode_apart(batch: Batch, reading: Reading) -> None:
    batch.cells = [[b""] * len(batch.records) for _ in reading.wanted]
    for row, record in enumerate(batch.records):
        if row in batch.faults:
            continue
        # Files that were joined with `cat` keep their byte-order marks.
        record = record.removeprefix(codecs.BOM_UTF8)
        try:
            for cells, cell in zip(batch.cells, _cells_of(record, reading), strict=True):
                cells[row] = cell
        except BadRecord as error:
            batch.faults[row] = str(error)
        except RecursionError:
            batch.faults[row] = _TOO_DEEP
        except msgspec.DecodeError as error:
            record = without_non_finite(record)
            batch.faults[row] = _broken(record, error)
            batch.lines[row] += record.count(b"\n", 0, _position_of(error))
        if row in batch.faults and reading.bad_records == "fail":
            return


def without_non_finite(record: bytes, stand_in: bytes = b"null") -> bytes:
    """Python's json module writes NaN and Infinity, which JSON lacks."""
    if b"NaN" not in record and b"Infinity" not in record:
        return record
    return _STRING_OR_NON_FINITE.sub(lambda found: stand_in if found[1] else found[0], record)


def _cells_of(record: bytes, reading: Reading) -> list[bytes]:
    finite = without_non_finite(record)
    values, cells = _values_of(finite, reading), []
    for at, (column, want) in enumerate(zip(reading.columns, reading.wanted, strict=True)):
        try:
            cells.append(cell_of(values[at], column, want))
        except BadRecord:
            # A value that changes with the stand-in is one that had it.
            if finite != record and values[at] != _values_of(without_non_finite(record, b"0"), reading)[at]:
                raise BadRecord(f"column {column!r} holds NaN or Infinity. Fill it in, {SKIP}") from None
            raise
    return cells


def _values_of(record: bytes, reading: Reading) -> list[object]:
    def lacks(values: list[object]) -> list[str | int]:
        found = zip(reading.columns, reading.wanted, values, strict=True)
        return [column for column, want, value in found if want.required and value is ABSENT]

    if record.lstrip().startswith(b"{") and (decoder := _object_decoder(reading.columns)):
        parse, getters = decoder
        with suppress(msgspec.ValidationError):
            parsed = parse(record)
            if not lacks(values := [get(parsed) for get in getters]):
                return values
    value = decode_value(record)
    if isinstance(value, str):
        if complaint := beyond_text(reading):
            raise BadRecord(complaint)
        return [value if is_text else ABSENT for is_text in is_the_text(reading)]
    if not isinstance(value, dict | list):
        raise BadRecord(f"a record must be a JSON object, list or string. Correct it, {SKIP}")
    if missing := lacks(values := [find(value, column) for column in reading.columns]):
        present = paths_in(value)
        raise BadRecord(missing_column(missing[0], present) + _records_hint(missing[0], present, reading))
    return values


def _records_hint(column: str | int, present: list[str | int], reading: Reading) -> str:
    """Where a list further in has items with this column, they may be the records."""
    for path in map(".{}".format, present):
        if path.endswith(f".0.{column}"):
            steps = ["*" if step == "0" else step for step in path.removesuffix(f".{column}").split(".")]
            return (
                f" If the records are inside this one, set records: {'.'.join(filter(None, [reading.records, *steps]))}"
            )
    return ""


def _position_of(error: msgspec.DecodeError) -> int:
    found = re.search(r"\(byte (\d+)\)", str(error))
    return int(found[1]) if found else 0


def _broken(record: bytes, error: msgspec.DecodeError) -> str:
    if lone := next((match[1] for match in _SURROGATE.finditer(record) if match[1]), None):
        return f"{lone.decode(errors='replace')} is a lone surrogate, which is not text. Correct the record, {SKIP}"
    if not record:
        return f"not valid JSON: a comma has no item beside it. Remove the comma, {SKIP}"
    if record.strip() in (b"[", b"{") or record.rstrip().endswith(b"},"):
        return "this line is not a whole JSON value. Set format: json if the file is one array, or correct the line."
    if re.match(rb"\s*[{\[]+\s*'", record):
        return "not valid JSON: it has single quotes, as Python prints a dict. Write the records with json.dumps."
    cause = str(error).removeprefix("JSON is malformed: ")
    return f"not valid JSON: {cause[0].lower()}{cause[1:]}. Correct the record, {SKIP}"


def _refuse_deep(batch: Batch, reading: Reading) -> None:
    """The decoder's own limit depends on the Python version and on the call stack, so it cannot be the stated one."""
    if max(map(len, batch.records)) <= 2 * MAX_DEPTH:
        return
    # Each level takes two bytes that are not text, which rules out most records unseen.
    room = batch.sizes()
    if batch.cells and not reading.wanted[0].as_json:
        room -= np.fromiter(map(len, batch.cells[0]), np.int64, len(room))
    if len(suspects := np.flatnonzero(room > 2 * MAX_DEPTH)) > _FEW_RECORDS:
        suspects = suspects[_count_openings([batch.records[row] for row in suspects.tolist()]) > MAX_DEPTH]
    for row in suspects.tolist():
        if row not in batch.faults and nests_deeper(batch.records[row], MAX_DEPTH):
            batch.faults[row] = _TOO_DEEP


def _count_openings(records: list[bytes]) -> Array:
    """How many of `[` and `{` each record has. They differ in one bit."""
    texts = Texts.from_bytes(records)
    return np.diff(np.searchsorted(np.flatnonzero((texts.values | 0x20) == ord("{")), texts.offsets))
