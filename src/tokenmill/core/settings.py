"""What the settings in a recipe have in common: kinds of value, and the way to refuse them."""

import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Discriminator,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from tokenmill.core.frozen import Frozen

_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}
_COUNT = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,20})?(?:e\+?[0-9]{1,2})?) ?([kmbt]?)")


class Conflict(ValueError):
    """Keys that are valid apart but not together. `key` is the one to point at."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class Spelt(float):
    """A decimal number from a recipe or a file. As text it keeps its spelling: version `1.10` is not `1.1`."""

    def __init__(self, spelling: str | float) -> None:
        self.spelling = str(spelling)

    def __str__(self) -> str:
        return self.spelling


class SpeltInteger(int):
    """The same for a whole number, such as the label `+1`."""

    def __init__(self, spelling: str | int) -> None:
        self.spelling = str(spelling)

    def __str__(self) -> str:
        return self.spelling


def _in_bytes(value: object) -> object:
    try:
        return int(TypeAdapter(ByteSize).validate_python(value)) if isinstance(value, str) else value
    except (ValidationError, OverflowError):
        raise ValueError(f"{value!r} is not a size. Give bytes, or a size such as 32MB or 64MiB") from None


def _counted(value: object) -> object:
    if not isinstance(value, str | bool):
        return value
    match = _COUNT.fullmatch(str(value).lower().replace("_", ""))
    if not match or (count := Fraction(match[1]) * _MULTIPLES[match[2]]).denominator != 1:
        raise ValueError(f"{value!r} is not a count. Give a whole number, or one such as 200k, 1.5M, 10B or 2T")
    return int(count)


def _usable_path(path: str) -> str:
    if not path or "\0" in path:
        raise ValueError("this is not a path. Give a file, folder or URL")
    return path


Size = Annotated[int, BeforeValidator(_in_bytes), Field(gt=0)]
"""Bytes: a number, or text such as `32MB` or `64MiB`."""

Count = Annotated[int, BeforeValidator(_counted), Field(gt=0, le=10**18)]
"""So many tokens or records: a number, or text such as `200k`, `1.5M`, `10B` or `2T`."""

Location = Annotated[str, AfterValidator(_usable_path)]
"""A path or a URL."""

TRAIN = "train"
"""The split that gets whatever the others leave."""

Name = Annotated[str, Field(pattern=r"^\w[\w-]*$", max_length=64)]
"""The name of a field, split or operator. It becomes part of file names."""

SourceColumn = Annotated[int, Field(ge=0, strict=True)] | str
"""A column's name, or its position from 0."""


def one_or_many(value: object) -> object:
    """One item stands for a list of it."""
    return [value] if isinstance(value, str | dict) else value


def path_alone(value: object) -> object:
    """A bare path stands for a source."""
    return {"path": value} if isinstance(value, str) else value


def as_list(value: object) -> Sequence[Any]:
    """The same for items of any type."""
    return value if isinstance(value, list | tuple) else [value]


SourceColumns = Annotated[tuple[SourceColumn, ...], BeforeValidator(as_list)]


class Amount(Frozen):
    """So many tokens, or so many records."""

    tokens: Count | None = None
    records: Count | None = None

    @model_validator(mode="wrap")
    @classmethod
    def _has_one_unit(cls, keys: object, validate: Callable[[object], Self]) -> Self:
        amount = validate(keys if isinstance(keys, dict | Amount) else {})
        if (amount.tokens is None) == (amount.records is None):
            raise ValueError("a size is either tokens or records. Give one, such as {tokens: 200k}")
        return amount

    @property
    def count(self) -> int:
        return self.tokens or self.records or 0

    @property
    def unit(self) -> str:
        return "token" if self.tokens else "record"


def check_bounds(low: float | None, high: float | None) -> None:
    if low is not None and high is not None and low > high:
        raise ValueError("min is above max, which would drop everything")


def by_kind(default: Callable[[dict[str, Any]], str]) -> Discriminator:
    """Choose a union's member by the key `kind`, or by `default` of the other keys where it is left out."""

    def kind(value: object) -> str | None:
        if isinstance(value, dict):
            return str(value["kind"]) if "kind" in value else default(value)
        return getattr(value, "kind", None)

    return Discriminator(kind)
