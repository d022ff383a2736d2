"""Recipe keys that say what to read, and which records to keep."""

from operator import not_
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from tokenmill.core.frozen import Frozen
from tokenmill.core.settings import TRAIN, Amount, Name, Size

SourceFormat = Literal[
    "jsonl",
    "json",
    "csv",
    "tsv",
    "parquet",
    "arrow",
    "warc",
    "html",
    "conll",
    "lines",
    "paragraphs",
    "file",
    "parallel",
]


class Source(Frozen):
    """One entry of a recipe's `sources`: some files, and how to read them."""

    path: str | tuple[str, ...] | None = None
    files: dict[str, str] | None = None
    format: SourceFormat | None = None
    split: Name | None = None
    name: str | None = None
    weight: float | None = Field(None, gt=0, allow_inf_nan=False)
    take: Amount | None = Field(None, exclude_if=not_)
    rename: dict[str | int, str] = {}
    set: dict[Name, JsonValue] = Field({}, max_length=100)
    fields: dict[Name, dict[str, Any]] = Field({}, exclude_if=not_)
    """Keys that replace those of the recipe's fields. The recipe checks them."""
    encoding: str = "utf-8"
    header: bool | None = None
    delimiter: str | None = None
    extractor: Literal["resiliparse", "trafilatura"] | None = None
    records: Annotated[str | None, Field(min_length=1, max_length=1000)] = None

    def original_name(self, column: str | int) -> str | int:
        """What the files call a column, or the path that starts with one."""
        for old, new in sorted(self.rename.items(), key=lambda names: -len(names[1])):
            if column == new:
                return old
            if isinstance(column, str) and column.startswith(f"{new}."):
                return f"{old}{column.removeprefix(new)}"
        return column

    @model_validator(mode="before")
    @classmethod
    def _files_are_parallel(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and keys.get("files") and keys.get("format") is None:
            return {**keys, "format": "parallel"}
        return keys

    @field_validator("rename")
    @classmethod
    def _one_name_each(cls, rename: dict[str | int, str]) -> dict[str | int, str]:
        if len(set(rename.values())) < len(rename):
            raise ValueError("two columns are given the same name. Give each its own")
        # JSON and --set can only spell a position as text.
        return {int(old) if str(old).isdecimal() else old: new for old, new in rename.items()}

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except (LookupError, ValueError):
            raise ValueError(f"{encoding!r} is no known encoding. Give one such as utf-8, utf-16 or gb18030") from None
        return encoding

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, delimiter: str | None) -> str | None:
        delimiter = "\t" if delimiter == r"\t" else delimiter
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise ValueError('a delimiter is one character, and no quote or line break. Give one such as ";" or "\\t"')
        return delimiter

    @model_validator(mode="after")
    def _takes_of_train(self) -> Self:
        if self.take and self.split not in (None, TRAIN):
            raise ValueError(f"take applies to train, and this source is all {self.split}. Use `sample` in process")
        return self

    @model_validator(mode="after")
    def _path_or_files(self) -> Self:
        if self.path is not None and self.files is not None:
            raise ValueError("a source has both path and files. Keep one")
        if self.format == "parallel" and not self.files:
            raise ValueError("a parallel source needs a file for each column. Give files: {column: path}")
        if self.files and self.format != "parallel":
            raise ValueError(f"files is for the format parallel, not {self.format}. Give path instead")
        if self.records and self.format not in (None, "json", "jsonl"):
            raise ValueError(f"records is for the formats json and jsonl, not {self.format}. Remove it")
        if self.extractor and self.format not in (None, "warc", "html"):
            raise ValueError(f"extractor is for the formats warc and html, not {self.format}. Remove it")
        paths = (self.path,) if isinstance(self.path, str) else self.path or tuple((self.files or {}).values())
        if not paths or not all(path and "\0" not in path for path in paths):
            raise ValueError("a source needs a path. Give a file, folder, glob or URL")
        return self


class Clean(Frozen):
    """A recipe's `clean`: which records are kept, and what a bad one does."""

    min_chars: int = Field(1, ge=0)
    max_chars: int | None = Field(None, ge=1)
    dedup: bool = False
    normalize: Literal["NFC", "NFD", "NFKC", "NFKD"] | None = None
    bad_records: Literal["fail", "skip"] = "fail"
    max_bad_share: float = Field(0.1, ge=0, le=1)
    max_record_size: Size = 64 << 20
