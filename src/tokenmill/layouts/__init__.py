"""Layouts say what a row is. Each plans its rows from the lengths of documents, without looking at a token."""

from typing import Annotated

from pydantic import Tag

from tokenmill.layouts.buckets import Buckets
from tokenmill.layouts.pack import Pack
from tokenmill.layouts.records import Records
from tokenmill.layouts.stream import Stream
from tokenmill.layouts.windows import Windows
from tokenmill.settings import by_kind

__all__ = ["AnyLayout", "Buckets", "Pack", "Records", "Stream", "Windows"]

AnyLayout = Annotated[
    Annotated[Stream, Tag("stream")]
    | Annotated[Windows, Tag("windows")]
    | Annotated[Pack, Tag("pack")]
    | Annotated[Records, Tag("records")]
    | Annotated[Buckets, Tag("buckets")],
    by_kind(lambda _: "stream"),
]
