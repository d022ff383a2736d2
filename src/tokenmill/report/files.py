"""`preview FILES`: what is in files that have no recipe yet. It reads only the starts of a few, and hashes none."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
from pydantic import ValidationError

from tokenmill.core.blocks import Quoted, Samples, Section, Table
from tokenmill.core.chart import Histogram
from tokenmill.core.display import excerpt, plural, share, shorten, size
from tokenmill.core.errors import InputError
from tokenmill.operators.filters.language import find_languages
from tokenmill.report.sample import Sample, record_of
from tokenmill.shards.ledger import BAD_RECORD
from tokenmill.sources import InputFile, Reading, Wanted, find_files, origins_of
from tokenmill.sources.digests import Digests
from tokenmill.sources.glance import glance_at
from tokenmill.sources.sampling import sample_records
from tokenmill.sources.settings import Clean, Source

Column = str | int

_GLANCED = 4
_MOST_COLUMNS, _MOST_LANGUAGES, _SHOWN, _BINS = 200, 12, 5, 30
_CHARACTERS_FOR_LANGUAGE = 2000
_PART_SIZE = 1 << 20
_OF_PAGES = ("text", "url", "date")
_TYPES = {str: "text", bool: "boolean", int: "number", float: "number", list: "list", dict: "object"}


def read_sample(files: Sequence[InputFile], source: Source, count: int) -> tuple[list[Column], list[dict[Any, Any]]]:
    """The columns that some files have, and about so many records with all of those."""
    columns = _columns_in(files, source)
    wanted = tuple(Wanted.any_value(column) for column in columns)
    pieces, raw = sample_records(files, Reading.of(source, Clean(bad_records="skip"), wanted, _PART_SIZE), count)
    rows = zip(*(map(json.loads, column.rows()) for column in raw.columns), strict=True)
    found: list[tuple[int, int, str | None, dict[Any, Any]]] = [
        (piece, line, None, dict(zip(columns, values, strict=True)))
        for piece, line, values in zip(raw.piece.tolist(), raw.line.tolist(), rows, strict=True)
    ]
    found += [(piece, line, BAD_RECORD, {"detail": message}) for piece, line, message in raw.rejects]
    found += [(piece, line, str(reason), {"detail": detail}) for piece, line, reason, detail in raw.discards]
    origins = origins_of(pieces, raw.members)
    return columns, [
        record_of(origins[piece][0], origins[piece][1] + line, dropped, dict.fromkeys(columns) | values)
        for piece, line, dropped, values in sorted(found, key=lambda one: one[:2])
    ]


def _columns_in(files: Sequence[InputFile], source: Source) -> list[Column]:
    filled = [file for file in files if file.size] or files
    columns: dict[Column, None] = {}
    for file in filled[:: -(-len(filled) // _GLANCED)]:
        format, records = glance_at(file, source)
        columns |= dict.fromkeys(() if records else _OF_PAGES if format in ("warc", "html") else ["text"])
        for record in records:
            keys = record if isinstance(record, dict) else range(len(record)) if isinstance(record, list) else ["text"]
            columns |= dict.fromkeys(keys)
    return list(columns)[:_MOST_COLUMNS] or ["text"]


def preview_files(paths: Sequence[str], count: int, format: str | None = None) -> Sample:
    try:
        source = Source.model_validate({"path": list(paths), "format": format})
    except ValidationError as error:
        raise InputError(f"{error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}.") from None
    files = find_files(source, os.getcwd(), exclude=(), workers=1, digests=Digests(unchecked=True)).files
    columns, records = read_sample(files, source, count)
    dropped = Counter(record["dropped"] for record in records if record["dropped"])
    notes = [_first_dropped(records, reason, count) for reason, count in dropped.items()]
    if not (good := [record for record in records if not record["dropped"]]):
        raise InputError(notes[0] if notes else f"{files[0].name}: no record. Check the files and their format.")
    values = {name: [record[key] for record in good] for name, key in zip(columns, list(good[0])[3:], strict=True)}
    texts = {name: [_text_in(value) for value in some] for name, some in values.items()}
    main = max(texts, key=lambda name: (name == "text" and any(texts[name]), sum(map(len, texts[name]))))
    facts: dict[str, Any] = {
        "files": len(files),
        "bytes": sum(file.size for file in files),
        "records": {"read": len(records), "kept": len(good), "dropped": dict(dropped)},
        "columns": {name: _described(some) for name, some in values.items()},
        "text_column": main,
        "lengths": _percentiles(lengths := np.array(list(map(len, texts[main])))),
        "languages": _languages(texts[main]),
        "copies": 1 - len(set(texts[main])) / len(good),
        "examples": (shown := good[:: -(-len(good) // _SHOWN)]),
        "notes": notes,
    }
    if facts["languages"] is None:
        notes.append("The languages are not shown. For those, install tokenmill[language].")
    sections = [
        Section("columns", "Columns", [_column_table(facts["columns"], values)]),
        Section("lengths", "Lengths", list(_length_blocks(main, lengths, facts["lengths"]))),
        *([Section("languages", "Languages", [_language_table(facts["languages"])])] if facts["languages"] else []),
        Section("records", "Some records", [Samples([_shown(record) for record in shown])]),
    ]
    title = (
        f"Sampled {plural(len(records), 'record')} of {plural(len(files), 'file')}, which have {size(facts['bytes'])}. "
        f"Of the sample's {main}, {share(facts['copies'], 1)} are exact copies."
    )
    return Sample(records, title, sections, notes, facts)


def _first_dropped(records: Sequence[dict[Any, Any]], reason: str, count: int) -> str:
    first = next(record for record in records if record["dropped"] == reason)
    return f"{plural(count, 'record')} of the sample: {reason}. {first['file']}:{first['line']}: {first['detail']}"


def _text_in(value: object) -> str:
    """All the strings in a value, such as a conversation's."""
    if isinstance(value, dict | list):
        return "\n".join(filter(None, map(_text_in, value.values() if isinstance(value, dict) else value)))
    return value if isinstance(value, str) else ""


def _described(values: Sequence[object]) -> dict[str, Any]:
    present = [value for value in values if value is not None]
    types = Counter(_TYPES[type(value)] for value in present)
    distinct = {value if isinstance(value, str) else json.dumps(value) for value in present}
    return {"types": [name for name, _ in types.most_common()], "filled": len(present), "distinct": len(distinct)}


def _column_table(described: dict[Column, Any], values: dict[Column, list[Any]]) -> Table:
    rows = []
    for name, one in described.items():
        first = next((value for value in values[name] if value is not None), None)
        example = Quoted(shorten(json.dumps(first, ensure_ascii=False), 60))
        filled = share(one["filled"], len(values[name]))
        rows.append((Quoted(name), " or ".join(one["types"]), filled, one["distinct"], example))
    return Table(["Column", "holds", "filled", "distinct", "first value"], rows)


def _percentiles(lengths: np.ndarray[Any, Any]) -> dict[str, int]:
    names = {"min": 0, "10%": 10, "median": 50, "90%": 90, "max": 100}
    return {name: int(np.percentile(lengths, rank, method="nearest")) for name, rank in names.items()}


def _length_blocks(column: Column, lengths: np.ndarray[Any, Any], known: dict[str, int]) -> Iterator[Table | Histogram]:
    yield Table(list(known), [list(known.values())], f"The characters of each record's {column}.")
    if (least := max(known["min"], 1)) < known["max"]:
        counts, edges = np.histogram(np.maximum(lengths, least), np.geomspace(least, known["max"], _BINS + 1))
        yield Histogram(edges.tolist(), counts.tolist(), "characters", "records", log=True)


def _languages(texts: Sequence[str]) -> dict[str, int] | None:
    if find_spec("pycld2") is None:
        return None
    return dict(Counter(find_languages(text[:_CHARACTERS_FOR_LANGUAGE])[0][0] for text in texts).most_common())


def _language_table(counts: dict[str, int]) -> Table:
    rows = [("unknown" if code == "un" else code, n, share(n, sum(counts.values()))) for code, n in counts.items()]
    return Table(["Main language", "records", "share"], rows[:_MOST_LANGUAGES])


def _shown(record: dict[Any, Any]) -> tuple[str, str]:
    values = list(record.items())[3:]
    lines = [f"{key}: {one if isinstance(one, str) else json.dumps(one, ensure_ascii=False)}" for key, one in values]
    lines = [values[0][1]] if len(values) == 1 and isinstance(values[0][1], str) else lines
    return f"{record['file']}:{record['line']}", "\n".join(excerpt(line, most=600 // len(lines) + 40) for line in lines)
