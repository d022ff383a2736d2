"""The list of source formats."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from tokenmill.sources.inputs import Piece, Reading
from tokenmill.sources.readers import conll, framing, parallel, parquet, plain
from tokenmill.sources.readers.batch import Batch, PackedBatch
from tokenmill.sources.readers.json import arrays as json_framing
from tokenmill.sources.readers.json import lines as json_lines
from tokenmill.sources.readers.json import records as json_records
from tokenmill.sources.readers.tables import reader as tables
from tokenmill.sources.settings import SourceFormat


@dataclass(frozen=True)
class Reader:
    """`midway` finds the records of a format that can be entered at any record's first line."""

    read: Callable[[Piece, Reading], Iterator[Batch | PackedBatch]]
    extensions: tuple[str, ...] = ()
    midway: framing.Framer | None = None
    compressed: bool = False
    extra: tuple[str, str] | None = None


READERS: dict[SourceFormat, Reader] = {
    "jsonl": Reader(json_lines.read, (".jsonl", ".ndjson"), framing.lines),
    "json": Reader(partial(json_records.read, json_framing.items), (".json",)),
    "csv": Reader(partial(tables.read, tables.CSV), (".csv",)),
    "tsv": Reader(partial(tables.read, tables.TSV), (".tsv",)),
    "parquet": Reader(parquet.read, (".parquet",), compressed=True, extra=("parquet", "pyarrow")),
    "conll": Reader(conll.read, (".conll", ".conllu"), framing.paragraphs),
    "lines": Reader(partial(plain.read, framing.lines), (".txt",), framing.lines),
    "paragraphs": Reader(partial(plain.read, framing.paragraphs), (), framing.paragraphs),
    "file": Reader(partial(plain.read, framing.whole)),
    "parallel": Reader(parallel.read),
}
