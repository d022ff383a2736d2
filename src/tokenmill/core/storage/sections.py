"""A file of rows in numbered sections, of which one can be read and checked without the others.

It starts with a table that gives each section's first byte, end and digest. The rows follow, as numpy holds them.
"""

from itertools import pairwise

import numpy as np

from tokenmill.core.errors import DamagedError
from tokenmill.core.ragged import Array, offsets_of
from tokenmill.core.storage.arrays import buffer_of
from tokenmill.core.storage.folder import File, digest_of
from tokenmill.core.storage.store import Store

_MARK = b"tokenmill sections 1\n".ljust(32)
_ENTRY = np.dtype([("start", "<i8"), ("stop", "<i8"), ("digest", "S32")])


def put_sections(store: Store, rows: Array, sections: Array, count: int) -> File:
    """Row i goes in section `sections[i]` of `count`. The rows of a section stay in their order."""
    sections = sections.astype(np.min_scalar_type(count), copy=False)  # numpy sorts short integers in linear time
    bounds = (offsets_of(np.bincount(sections, minlength=count)) * rows.itemsize).tolist()
    is_in_order = (sections[:-1] <= sections[1:]).all()
    body = buffer_of(rows if is_in_order else np.take(rows, sections.argsort(kind="stable")))
    first = len(_MARK) + count * _ENTRY.itemsize
    entries = [(first + start, first + stop, digest_of(body[start:stop])) for start, stop in pairwise(bounds)]
    return store.put([_MARK, buffer_of(np.array(entries, _ENTRY)), body])


def read_section(store: Store, file: File, number: int, row: np.dtype[np.void]) -> Array:
    at = len(_MARK) + number * _ENTRY.itemsize
    if len(entry := store.read_range(file, at, at + _ENTRY.itemsize)) == _ENTRY.itemsize:
        start, stop, digest = np.frombuffer(entry, _ENTRY)[0].tolist()
        if (
            0 <= start <= stop <= file.size
            and digest_of(data := store.read_range(file, start, stop)).encode() == digest
        ):
            return np.frombuffer(bytes(data), row)  # a view would hold a file descriptor
    store.read(file)  # which finds the damage, and removes the file
    raise DamagedError(f"{store.folder}/{file.path} changed while it was being read.")
