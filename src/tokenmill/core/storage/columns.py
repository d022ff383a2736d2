"""Columns in the store. Each is a reference to files that hold one value for every record of a part."""

from typing import Self

import numpy as np

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, Ragged
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store


class ArrayColumn(Frozen):
    """A number or a vector for each record: the array of that `name` in a file of arrays."""

    file: File
    name: str = "values"

    def read(self, store: Store) -> Array:
        return store.read_arrays(self.file)[self.name]


class RaggedColumn(Frozen):
    """Any count of numbers for each record, such as its ids. The offsets are apart, since a layout needs nothing else.

    `word_starts` is for a text that has tags: where among all the values each word starts.
    """

    values: File
    offsets: File
    word_starts: File | None = None

    @classmethod
    def put(cls, column: Ragged, store: Store, word_starts: Array | None = None) -> Self:
        return cls(
            values=store.put_arrays(values=column.values),
            offsets=store.put_arrays(offsets=column.offsets),
            word_starts=None if word_starts is None else store.put_arrays(starts=word_starts),
        )

    def lengths(self, store: Store) -> Array:
        return np.diff(store.read_arrays(self.offsets)["offsets"])

    def read(self, store: Store) -> Ragged:
        return Ragged(**store.read_arrays(self.values), **store.read_arrays(self.offsets))
