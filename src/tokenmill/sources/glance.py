"""A glance at a file whose columns nobody has named yet: its first records, as plain values."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from tokenmill.sources.archives.members import members_of
from tokenmill.sources.content import content_of, file_of
from tokenmill.sources.inputs import (
    FileFault,
    FileFormat,
    InputFile,
    MissingColumn,
    Piece,
    Readable,
    Reading,
    Wanted,
)
from tokenmill.sources.notes import Noted
from tokenmill.sources.readers import read_records
from tokenmill.sources.readers.batch import Batch
from tokenmill.sources.readers.prose import choose_format
from tokenmill.sources.settings import Clean, Source

_RECORDS = 200
_NO_SUCH_COLUMN = "\0\0"
_MOST_BATCHES = 16
OF_TEXT = ("lines", "paragraphs", "file", "warc", "html")


class Glance(NamedTuple):
    """A format that holds nothing but text has no `records` here."""

    format: FileFormat
    records: list[Any]


def glance_at(file: InputFile, source: Source) -> Glance:
    """Of an archive, at its first member."""
    try:
        readables = _readables(file, reading := _reading(source, []))  # an archive is open for as long as this lives
        format = file_of(readable := next(readables)).format
        if format == "lines" and source.format is None:
            format, _ = choose_format(content_of(readable, reading))
        if format in OF_TEXT:
            return Glance(format, [])
        return Glance(format, list(islice(_records(file, source, format), _RECORDS)))
    except FileFault as fault:
        raise fault.within(file.name) from None


def _records(file: InputFile, source: Source, format: FileFormat) -> Iterator[Any]:
    is_json = format in ("json", "jsonl")
    names: list[str | int] = ["text"] if is_json else _column_names(file, source)
    if not is_json and not _is_readable(file, source, names):  # a column of images would make every record bad
        names = [name for name in names if _is_readable(file, source, [name])] or names
    for batch in islice(_batches(file, source, list(map(Wanted.any_value, names))), _MOST_BATCHES):
        for row in (row for row in range(len(batch.lines)) if row not in batch.faults):
            if is_json:
                yield json.loads(batch.records[row], strict=False)
            else:
                yield {name: json.loads(cells[row]) for name, cells in zip(names, batch.cells, strict=True)}


def _is_readable(file: InputFile, source: Source, names: list[str | int]) -> bool:
    first = next(_batches(file, source, list(map(Wanted.any_value, names))), None)
    return first is None or len(first.faults) < len(first.lines)


def _column_names(file: InputFile, source: Source) -> list[str | int]:
    """A table's reader names its columns when it is asked for one that it lacks."""
    try:
        next(_batches(file, source, [Wanted(column=_NO_SUCH_COLUMN)]), None)
    except MissingColumn as missing:
        return [name for name in missing.present if name != ""]
    return []


def _batches(file: InputFile, source: Source, wanted: list[Wanted]) -> Iterator[Batch]:
    reading = _reading(source, wanted)
    readables = _readables(file, reading)  # an archive is open for as long as this lives
    yield from (found for found in read_records(next(readables), reading) if isinstance(found, Batch))


def _reading(source: Source, wanted: list[Wanted]) -> Reading:
    return Reading.of(source, Clean(bad_records="skip"), tuple(wanted), 1 << 20)


def _readables(file: InputFile, reading: Reading) -> Iterator[Readable]:
    found = members_of(file, reading) if file.is_archive else [Piece(file=file)]
    yield from (readable for readable in found if not isinstance(readable, Noted))
    raise FileFault("this archive holds no file to read.")
