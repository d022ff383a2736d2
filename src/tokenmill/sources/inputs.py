"""What is read, and how: the values that go into cache keys and pass between tasks."""

import codecs
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import metadata
from typing import IO, Literal, Self

from pydantic import JsonValue

from tokenmill.core.errors import InputError, TokenmillError, require
from tokenmill.core.frozen import Frozen
from tokenmill.sources.settings import Clean, Source, SourceFormat

Compression = Literal["gzip", "zstd", "bz2", "xz"]
FileFormat = SourceFormat | Literal["tar", "zip"]

_TRAFILATURA = ("trafilatura", "lxml")

SPACE_IN_WORD = "\ufdd0"
"""Stands for white space inside one word of a tagged text, so that `str.split` keeps it whole. It is a noncharacter."""


class ChangedError(TokenmillError):
    """The error for an input file that no longer has the content that it had when the run found it."""


class FileFault(Exception):
    """Bad input that spoils a whole file, raised where the file's name is unknown. `line` counts from 0."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message, line)
        self.message, self.line = message, line

    def within(self, name: str, first_line: int = 1) -> InputError:
        origin = name if self.line is None else f"{name}:{first_line + self.line}"
        return InputError(f"{origin}: {self.message}")


class MissingColumn(FileFault):
    """A table lacks a wanted column. It has those that are `present`."""

    def __init__(self, message: str, line: int | None = None, present: Sequence[str | int] = ()) -> None:
        super().__init__(message, line)
        self.present = present


class InputFile(Frozen):
    """A file of a source. `name` is shown and stored; `path` is opened, and can hold credentials.

    A `parallel` source is one InputFile, named after the first of its `columns`. If the file `is_decoded`, storage
    undoes a compression as it serves it, so more than `size` bytes are read.
    """

    name: str
    path: str
    size: int
    fingerprint: str
    format: FileFormat
    compression: Compression | None = None
    is_decoded: bool = False
    columns: tuple[tuple[str, "InputFile"], ...] = ()

    @property
    def is_archive(self) -> bool:
        return self.format in ("tar", "zip")

    def changed(self) -> ChangedError:
        return ChangedError(f"{self.name} changed while it was being read. Run again once nothing is writing to it.")


class Wanted(Frozen):
    """A column to read. Only a `text` column refuses numbers and booleans.

    A list in a cell is joined by `joiner`. Unless the column holds `many` values, the list must be of one.
    `as_json`, a cell is any value, written as JSON. If such a column is not `required`, an absent one is null.
    """

    column: str | int
    joiner: str = " "
    text: bool = True
    many: bool = True
    as_json: bool = False
    required: bool = True

    @classmethod
    def any_value(cls, column: str | int, *, required: bool = False) -> Self:
        return cls(column=column, text=False, as_json=True, required=required)

    @property
    def is_split(self) -> bool:
        """Whether the cell will be split at white space again: into tags, numbers, or the words that have tags."""
        return self.many and self.joiner == " " and not self.as_json


def extractor_versions(source: Source) -> dict[str, str] | None:
    """Those of trafilatura and its parser, if the source needs them. It fails if they are missing."""
    if source.extractor != "trafilatura":
        return None
    require("trafilatura", *_TRAFILATURA, purpose="extractor: trafilatura")
    return {name: metadata.version(name) for name in _TRAFILATURA}


class Reading(Frozen):
    """Everything but the bytes that decides what is read. `columns` is what this source calls each of `wanted`."""

    wanted: tuple[Wanted, ...]
    columns: tuple[str | int, ...]
    format: SourceFormat | None
    records: str | None
    encoding: str
    header: bool | None
    delimiter: str | None
    normalize: Literal["NFC", "NFD", "NFKC", "NFKD"] | None
    unicode_version: str | None
    bad_records: Literal["fail", "skip"]
    max_record_size: int
    part_size: int
    trafilatura: dict[str, str] | None = None
    """If it is the extractor: the versions of the libraries that decide a page's text."""
    set: dict[str, JsonValue] = {}
    unread: dict[int, Wanted] = {}
    """The columns that the source's `set` gives, by position. Readers are asked for them only as optional cells."""
    refuses_splits: bool = False
    """Whether an archive's members must not be named for several splits."""

    @classmethod
    def of(cls, source: Source, clean: Clean, wanted: tuple[Wanted, ...], part_size: int) -> Self:
        names = [str(want.column).partition(".")[0] for want in wanted]
        unread = {at: want for at, want in enumerate(wanted) if names[at] in source.set}
        return cls(
            wanted=tuple(Wanted.any_value(want.column) if at in unread else want for at, want in enumerate(wanted)),
            set={name: value for name, value in source.set.items() if name in names},
            unread=unread,
            columns=tuple(source.original_name(want.column) for want in wanted),
            format=source.format,
            records=source.records,
            encoding=codecs.lookup(source.encoding).name.removesuffix("-sig"),
            header=source.header,
            delimiter=source.delimiter,
            normalize=clean.normalize,
            unicode_version=unicodedata.unidata_version if clean.normalize else None,
            bad_records=clean.bad_records,
            max_record_size=clean.max_record_size,
            part_size=part_size,
            trafilatura=extractor_versions(source),
        )

    @property
    def has_header(self) -> bool:
        return self.header is not False

    @property
    def required(self) -> list[str | int]:
        """The columns that every record must have."""
        return [column for column, want in zip(self.columns, self.wanted, strict=True) if want.required]


class Cut(Frozen):
    """A byte range of whole records, and the digest of its bytes. A `.txt` file's start can show it `as_paragraphs`."""

    start: int
    stop: int
    first_line: int
    digest: str
    as_paragraphs: bool = False


class Piece(Frozen):
    """A whole file, or one cut of it."""

    file: InputFile
    cut: Cut | None = None

    @property
    def first_line(self) -> int:
        return self.cut.first_line if self.cut else 1

    @property
    def at_start(self) -> bool:
        return self.cut is None or self.cut.start == 0

    @property
    def identity(self) -> str:
        """Equal for pieces that give equal records under one Reading, whatever their names and offsets."""
        if self.cut is None:
            return f"{self.file.format}:{self.file.compression or 'whole'}:{self.file.fingerprint}"
        format = "paragraphs" if self.cut.as_paragraphs else self.file.format
        return f"{format}:{'first' if self.at_start else 'later'}:{self.cut.digest}"


@dataclass(frozen=True)
class Member:
    """A file inside an archive. Its `chunks` can be read once, and only until the next member is asked for.

    `open` gives the same bytes as a file that can seek. It is None in an archive that is streamed.
    """

    name: str
    format: FileFormat
    compression: Compression | None
    size: int
    chunks: Iterator[bytes]
    open: Callable[[], AbstractContextManager[IO[bytes]]] | None


Readable = Piece | Member
