"""Recipe keys that say what to read, and which records to keep."""

from typing import Literal

from pydantic import Field

from tokenmill.frozen import Frozen
from tokenmill.recipe.values import Name, Size

SourceFormat = Literal["jsonl", "json", "csv", "tsv", "parquet", "conll", "lines", "paragraphs", "file", "parallel"]


class Source(Frozen):
    path: str | tuple[str, ...] | None = None
    files: dict[str, str] | None = None
    format: SourceFormat | None = None
    split: Name | None = None
    name: str | None = None
    weight: float | None = Field(None, gt=0, allow_inf_nan=False)
    rename: dict[str | int, str] = {}
    encoding: str = "utf-8"
    header: bool = True


class Clean(Frozen):
    min_chars: int = Field(1, ge=0)
    max_chars: int | None = Field(None, ge=1)
    dedup: bool = False
    normalize: Literal["NFC", "NFD", "NFKC", "NFKD"] | None = None
    bad_records: Literal["fail", "skip"] = "fail"
    max_bad_share: float = Field(0.1, ge=0, le=1)
    max_record_size: Size = 64 << 20
