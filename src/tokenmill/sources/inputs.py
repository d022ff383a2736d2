"""What is read, and how: the values that go into cache keys and pass between tasks."""

import codecs
import unicodedata
from typing import Literal, Self

from tokenmill.errors import InputError, TokenmillError
from tokenmill.frozen import Frozen
from tokenmill.sources.settings import Clean, Source, SourceFormat

Compression = Literal["gzip", "zstd", "bz2", "xz"]


class ChangedError(TokenmillError):
    """An input file no longer has the content that it had when the run found it."""


class FileFault(Exception):
    """Bad input that spoils a whole file, raised where the file's name is unknown. `line` counts from 0."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message, line)
        self.message, self.line = message, line

    def within(self, name: str, first_line: int = 1) -> InputError:
        place = name if self.line is None else f"{name}:{first_line + self.line}"
        return InputError(f"{place}: {self.message}")


class InputFile(Frozen):
    """`name` is shown and stored; `path` is opened, and can hold credentials.

    A `parallel` source is one InputFile, named after the first of its `columns`.
    """

    name: str
    path: str
    size: int
    fingerprint: str
    format: SourceFormat
    compression: Compression | None = None
    columns: tuple[tuple[str, "InputFile"], ...] = ()

    def changed(self) -> ChangedError:
        return ChangedError(f"{self.name} changed while it was being read. Run again once nothing is writing to it.")


class Wanted(Frozen):
    """A column to read. `joiner` joins a cell that is a list. Only a `text` column refuses numbers and booleans."""

    column: str | int
    joiner: str
    text: bool = True


class Reading(Frozen):
    """Everything but the bytes that decides what is read. `columns` is what this source calls each of `wanted`."""

    wanted: tuple[Wanted, ...]
    columns: tuple[str | int, ...]
    format: SourceFormat | None
    encoding: str
    header: bool
    delimiter: str | None
    normalize: Literal["NFC", "NFD", "NFKC", "NFKD"] | None
    unicode_version: str | None
    bad_records: Literal["fail", "skip"]
    max_record_size: int
    part_size: int

    @classmethod
    def of(cls, source: Source, clean: Clean, wanted: tuple[Wanted, ...], part_size: int) -> Self:
        original: dict[str | int, str | int] = {new: old for old, new in source.rename.items()}
        return cls(
            wanted=wanted,
            columns=tuple(original.get(want.column, want.column) for want in wanted),
            format=source.format,
            encoding=codecs.lookup(source.encoding).name.removesuffix("-sig"),
            header=source.header,
            delimiter=source.delimiter,
            normalize=clean.normalize,
            unicode_version=unicodedata.unidata_version if clean.normalize else None,
            bad_records=clean.bad_records,
            max_record_size=clean.max_record_size,
            part_size=part_size,
        )


class Cut(Frozen):
    """A byte range of whole records, and the digest of its bytes."""

    start: int
    stop: int
    first_line: int
    digest: str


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
        return f"{self.file.format}:{'first' if self.at_start else 'later'}:{self.cut.digest}"
