"""Recipe keys that say what a row is."""

from typing import Annotated, Literal, Self

from pydantic import Field, Tag, model_validator

from tokenmill.frozen import Frozen
from tokenmill.settings import by_kind

FormatName = Literal["npy", "tfrecord", "megatron", "parquet"]


class BaseLayout(Frozen):
    pad_id: int | None = Field(None, ge=0, lt=2**31)


class FixedLayout(BaseLayout):
    """Every row holds `length` ids, padded at its end."""

    length: int = Field(1024, gt=0, le=2**24)


class Stream(FixedLayout):
    kind: Literal["stream"] = "stream"


class Windows(FixedLayout):
    kind: Literal["windows"] = "windows"
    stride: int | None = Field(None, gt=0)
    tail: Literal["pad", "overlap"] = "pad"
    lanes: int = Field(1, gt=0, le=2**16)

    @model_validator(mode="after")
    def _skips_nothing(self) -> Self:
        if self.stride is not None and self.stride > self.length:
            raise ValueError(f"a stride of {self.stride} would skip tokens. Make it at most the length, {self.length}")
        return self


class Pack(FixedLayout):
    kind: Literal["pack"] = "pack"


class Records(BaseLayout):
    kind: Literal["records"] = "records"


class Buckets(BaseLayout):
    kind: Literal["buckets"] = "buckets"
    count: int = Field(8, gt=0, le=1024)
    by: str | None = None
    bounds: Literal["optimal", "quantiles"] = "optimal"


Layout = Annotated[
    Annotated[Stream, Tag("stream")]
    | Annotated[Windows, Tag("windows")]
    | Annotated[Pack, Tag("pack")]
    | Annotated[Records, Tag("records")]
    | Annotated[Buckets, Tag("buckets")],
    by_kind(lambda _: "stream"),
]
