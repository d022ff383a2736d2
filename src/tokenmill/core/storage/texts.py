"""A column of text. The store keeps as little of it as will bring it back.

| text that | is kept as |
|---|---|
| its source gives again cheaply | nothing but its lengths |
| an operator has rewritten | an edit of the text before |
| is any other | a compressed file |

A column is known by the digest of its content. How it is kept is in no step's key, so that changes no result.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

import numpy as np
import zstandard
from pydantic import Field, InstanceOf, SerializationInfo, SerializerFunctionWrapHandler, model_serializer

from tokenmill.core.errors import MissingError, TokenmillError
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, Texts, offsets_of
from tokenmill.core.storage import arrays
from tokenmill.core.storage.arrays import Buffer
from tokenmill.core.storage.folder import File, digest_of
from tokenmill.core.storage.store import Store

IN_KEY = "in a key"
"""The context in which a model is dumped for a cache key."""


class TextSource(ABC):
    """Has the text of some columns that the store does not keep. Columns with one `input` are read together."""

    input: str

    @abstractmethod
    def texts(self, digest: str, store: Store) -> Texts:
        """The column that has this digest."""

    def release(self, store: Store) -> None:  # noqa: B027 - it may hold nothing
        """Be told that the task will not ask for these columns any more."""


class Edit(Frozen):
    """A rewritten column, apart from the column that it was made from. The `file` may also hold it whole."""

    digest: str
    size: int
    lengths: File
    file: File
    is_whole: bool


class TextColumn(Frozen):
    """A string for each record. `size` is their bytes in all, and `lengths` has each one's.

    The first of the `files` has a whole column, and each other an edit of what came before. If there are none, only the
    `source` has the text. That is never stored: the part that has the column gives it.
    """

    digest: str
    size: int
    lengths: File
    files: tuple[File, ...] = ()
    source: InstanceOf[TextSource] | None = Field(None, exclude=True)

    def __hash__(self) -> int:
        return hash(self.digest)

    @model_serializer(mode="wrap")
    def _dump(self, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
        return self.digest if info.context == IN_KEY else dump(self)

    @classmethod
    def put(cls, texts: Texts, store: Store, *, bulk: bool = True) -> Self:
        column = cls.describe(texts, store)
        return column.model_copy(update={"files": (_put_compressed({"values": texts.values}, store, bulk=bulk),)})

    @classmethod
    def describe(cls, texts: Texts, store: Store) -> Self:
        """The column for some texts, without keeping them."""
        lengths = texts.lengths
        compact = lengths.astype(np.min_scalar_type(lengths.max(initial=0)))
        return cls(digest=digest_of_texts(texts), size=len(texts.values), lengths=store.put_arrays(lengths=compact))

    def put_edit(self, new: Texts, store: Store) -> Edit:
        """Keep what an operator has made of this column."""
        from tokenmill.core.storage.edits import apply_edit, find_edit

        old, column = self.read(store), self.describe(new, store)
        edit = find_edit(old, new) if self.files else None
        if edit and not np.array_equal(apply_edit(old.values, edit), new.values):
            raise TokenmillError("An edit does not give back its text. This is a fault in tokenmill: please report it.")
        file = _put_compressed(edit or {"values": new.values}, store, bulk=True)
        store.memory.texts.remember(column.digest, new)
        return Edit(digest=column.digest, size=column.size, lengths=column.lengths, file=file, is_whole=not edit)

    def edited(self, edit: Edit) -> Self:
        assert edit.is_whole or self.files, "the text that operators are given is kept"
        files = (edit.file,) if edit.is_whole else (*self.files, edit.file)
        return type(self)(digest=edit.digest, size=edit.size, lengths=edit.lengths, files=files)

    def read_lengths(self, store: Store) -> Array:
        return store.read_arrays(self.lengths)["lengths"].astype(np.int64)

    def read(self, store: Store) -> Texts:
        if self.source:
            return self.source.texts(self.digest, store)
        texts: Texts | None = store.memory.texts.recall(self.digest)
        if texts is None:
            texts = store.memory.texts.remember(self.digest, self._read_files(store))
        return texts

    def _read_files(self, store: Store) -> Texts:
        if not self.files:
            raise MissingError(f"The store does not keep the text {self.digest}.")
        values = _read_compressed(self.files[0], store)["values"]
        for file in self.files[1:]:
            from tokenmill.core.storage.edits import apply_edit

            values = apply_edit(values, _read_compressed(file, store))
        values.flags.writeable = False  # later steps are given the same array
        return Texts(values, offsets_of(self.read_lengths(store)))


def digest_of_texts(texts: Texts) -> str:
    """The pins of releases are made of such digests, so it must not change."""
    return digest_of(*arrays.pack({"values": texts.values, "offsets": texts.offsets}))


def _put_compressed(named: Mapping[str, Array], store: Store, *, bulk: bool) -> File:
    buffers = arrays.pack(named)
    compressor = zstandard.ZstdCompressor(level=1).compressobj(sum(map(len, buffers)))
    return (store.put_bulk if bulk else store.put)([*map(compressor.compress, buffers), compressor.flush()])


def _read_compressed(file: File, store: Store) -> dict[str, Array]:
    return arrays.unpack(zstandard.decompress(store.read(file)))


def decompressed(content: Buffer) -> Buffer:
    """A stored file's content, with the compression undone if it has any."""
    with suppress(zstandard.ZstdError):
        return zstandard.decompress(content)
    return content
