"""Kinds of value that several recipe keys share."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ByteSize, Discriminator, Field, TypeAdapter, ValidationError


def _in_bytes(value: object) -> object:
    try:
        return int(TypeAdapter(ByteSize).validate_python(value)) if isinstance(value, str) else value
    except (ValidationError, OverflowError):
        raise ValueError(f"{value!r} is not a size. Give bytes, or a size such as 32MB or 64MiB") from None


def _usable_path(path: str) -> str:
    if not path or "\0" in path:
        raise ValueError("this is not a path. Give a file, folder or URL")
    return path


Size = Annotated[int, BeforeValidator(_in_bytes), Field(gt=0)]
"""Bytes: a number, or text such as `32MB` or `64MiB`."""

Location = Annotated[str, AfterValidator(_usable_path)]
"""A path or a URL."""

Name = Annotated[str, Field(pattern=r"^\w[\w-]*$", max_length=64)]
"""The name of a field, split or model step. It becomes part of file names."""

Column = Annotated[int, Field(ge=0, strict=True)] | str
"""A column's name, or its position from 0."""


def by_kind(default: Callable[[dict[str, Any]], str]) -> Discriminator:
    """Choose a union's member by the key `kind`, or by `default` of the other keys where it is left out."""

    def kind(value: object) -> str | None:
        if isinstance(value, dict):
            return str(value["kind"]) if "kind" in value else default(value)
        return getattr(value, "kind", None)

    return Discriminator(kind)
