"""A `.json` file: an array of records, or values one after another. A table that is saved by columns is refused."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

import msgspec

from tokenmill.sources.content import content_of
from tokenmill.sources.inputs import FileFault, Readable, Reading
from tokenmill.sources.readers.batch import Batch
from tokenmill.sources.readers.json.arrays import items
from tokenmill.sources.readers.json.records import decode, without_non_finite
from tokenmill.sources.signatures import HEAD
from tokenmill.sources.streams import peek


def read(readable: Readable, reading: Reading) -> Iterator[Batch]:
    # A lone CR is white space in JSON: harmless in an array, and broken JSON between two records.
    head, chunks = peek(content_of(readable, reading, needs_lf=False), HEAD)
    framed = items(chunks, reading.max_record_size)
    first = list(islice(framed, 2)) if head.lstrip().startswith(b"{") else []
    if len(first) == 1 and len(first[0].records) == 1:
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):  # `decode` will say what is wrong
            if shape := _table_shape(msgspec.json.decode(without_non_finite(first[0].records[0])), reading):
                raise FileFault(
                    f"this file is one object that holds a table by columns ({shape}), so it would be one record. "
                    'Save an object for each record, as pandas does with orient="records". '
                    "If it is one record, put it between [ and ].",
                    int(first[0].lines[0]),
                )
    return decode(chain(first, framed), reading)


def _table_shape(document: dict[str, object], reading: Reading) -> str | None:
    """What shows a lone object to be a table: all of its values, or several wanted ones, are columns of one length."""
    plain = [
        (str(column), want) for column, want in zip(reading.columns, reading.wanted, strict=True) if not want.as_json
    ]
    if not (wanted := {column: document.get(column) for column, _ in plain}):
        return None
    if all(isinstance(value, dict) and value and all(map(str.isdecimal, value)) for value in wanted.values()):
        return f"{next(iter(wanted))!r} maps row numbers to values"
    if all(want.is_split for _, want in plain):
        return None  # one sentence's words and tags have this shape too
    for values in (document.values(), wanted.values() if len(wanted) > 1 else ()):
        lengths = {len(value) if isinstance(value, list) else 0 for value in (*values, *wanted.values())}
        if values and len(lengths) == 1 and max(lengths) > 1:
            return f"{next(iter(wanted))!r} is a list of {max(lengths):,}"
    return None
