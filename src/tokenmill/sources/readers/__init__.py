"""The list of source formats."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from importlib import metadata

from tokenmill.sources.content import file_of
from tokenmill.sources.inputs import FileFault, FileFormat, Piece, Readable, Reading
from tokenmill.sources.notes import Noted
from tokenmill.sources.readers import arrow, conll, framing, parallel, parquet, plain
from tokenmill.sources.readers.batch import Batch, PackedBatch
from tokenmill.sources.readers.json import documents as json_documents
from tokenmill.sources.readers.json import lines as json_lines
from tokenmill.sources.readers.json import nested as json_nested
from tokenmill.sources.readers.tables import reader as tables
from tokenmill.sources.readers.web import pages, warc


@dataclass(frozen=True)
class Reader:
    """A source format. `midway` finds the records of one that can be entered at any record's first line.

    A `compressed` format is binary, and can hold more text than its size. One that `seeks` cannot be streamed.
    """

    read: Callable[[Readable, Reading], Iterator[Batch | PackedBatch | Noted]]
    extensions: tuple[str, ...] = ()
    midway: framing.Framer | None = None
    compressed: bool = False
    seeks: bool = False
    extra: tuple[str, ...] = ()
    """The extra that it needs, and that extra's modules."""
    libraries: tuple[str, ...] = ()
    """The distributions whose versions decide the text."""


_WEB = ("brotli", "fastwarc", "resiliparse", "webencodings")

READERS: dict[FileFormat, Reader] = {
    "jsonl": Reader(json_lines.read, (".jsonl", ".ndjson"), framing.lines),
    "json": Reader(json_documents.read, (".json",)),
    "csv": Reader(partial(tables.read, tables.CSV), (".csv",)),
    "tsv": Reader(partial(tables.read, tables.TSV), (".tsv",)),
    "parquet": Reader(parquet.read, (".parquet",), compressed=True, seeks=True, extra=("parquet", "pyarrow")),
    "arrow": Reader(arrow.read, (".arrow", ".feather"), compressed=True, extra=("parquet", "pyarrow")),
    "warc": Reader(warc.read, (".warc", ".wet"), extra=("web", *_WEB), libraries=_WEB),
    "html": Reader(pages.read, (".html", ".htm"), extra=("web", *_WEB), libraries=_WEB),
    "conll": Reader(conll.read, (".conll", ".conllu"), framing.paragraphs),
    "lines": Reader(plain.read_text, (".txt",), framing.lines),
    "paragraphs": Reader(plain.read_text, (), framing.paragraphs),
    "file": Reader(plain.read_file),
    "parallel": Reader(parallel.read),
}


def library_versions(pieces: Iterable[Piece]) -> dict[str, str]:
    """Those that decide the text of some pieces. An archive may hold any format whose libraries are installed."""
    formats = {format for piece in pieces for format in (READERS if piece.file.is_archive else [piece.file.format])}
    names = sorted({name for format in formats for name in READERS[format].libraries})
    return {name: version for name in names if (version := _installed(name))}


@cache
def _installed(distribution: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=distribution)), None)


def read_records(readable: Readable, reading: Reading) -> Iterator[Batch | PackedBatch | Noted]:
    format = file_of(readable).format
    if reading.records is None:
        return READERS[format].read(readable, reading)
    if format not in ("json", "jsonl"):
        raise FileFault(f"records: is for JSON, and this is {format}. Give this file a source of its own.")
    return json_nested.read(readable, reading)
