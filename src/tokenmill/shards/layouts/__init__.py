"""Layouts say what a row is. Each plans its rows from the lengths of documents, without looking at a token."""

from typing import Annotated

from pydantic import Tag

from tokenmill.core.settings import by_kind
from tokenmill.shards.layouts.buckets import Buckets
from tokenmill.shards.layouts.pack import Pack, Stream
from tokenmill.shards.layouts.records import Records
from tokenmill.shards.layouts.windows import Windows

__all__ = ["AnyLayout", "Buckets", "Pack", "Records", "Stream", "Windows"]

AnyLayout = Annotated[
    Annotated[Stream, Tag("stream")]
    | Annotated[Windows, Tag("windows")]
    | Annotated[Pack, Tag("pack")]
    | Annotated[Records, Tag("records")]
    | Annotated[Buckets, Tag("buckets")],
    by_kind(lambda _: "stream"),
]
