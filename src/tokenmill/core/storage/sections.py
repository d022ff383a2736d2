"""A file of rows in numbered sections, of which one can be read and checked without the others.

It starts with a table that gives each section's first byte, end and digest. The rows follow, as numpy holds them.
"""

from collections.abc import Iterable

import numpy as np

from tokenmill.core.errors import DamagedError
from tokenmill.core.ragged import Array, offsets_of
from tokenmill.core.storage.arrays import Buffer, buffer_of
from tokenmill.core.storage.folder import File, digest_of
from tokenmill.core.storage.store import Store

_MARK = b"tokenmill sections 1\n".ljust(32)
_ENTRY = np.dtype([("start", "<i8"), ("stop", "<i8"), ("digest", "S32")])


def put_sections(store: Store, runs: Iterable[tuple[Array, Array]], count: int) -> File:
    """Each run is some rows, and the section of each, out of `count`. The rows of a section stay in their order."""
    contents: list[list[Buffer]] = [[] for _ in range(count)]
    for rows, sections in runs:
        sections = sections.astype(np.min_scalar_type(count), copy=False)  # numpy sorts short integers in linear time
        sizes = np.bincount(sections, minlength=count) * rows.itemsize
        is_in_order = (sections[:-1] <= sections[1:]).all()
        body = buffer_of(rows if is_in_order else np.take(rows, sections.argsort(kind="stable")))
        bounds = offsets_of(sizes).tolist()
        for section in np.flatnonzero(sizes).tolist():
            contents[section].append(body[bounds[section] : bounds[section + 1]])
    entries, start = [], len(_MARK) + count * _ENTRY.itemsize
    for buffers in contents:
        stop = start + sum(map(len, buffers))
        entries.append((start, stop, digest_of(*buffers)))
        start = stop
    table = buffer_of(np.array(entries, _ENTRY))
    return store.put([_MARK, table, *(buffer for buffers in contents for buffer in buffers)])


def read_section(store: Store, file: File, number: int, row: np.dtype[np.void]) -> Array:
    """The rows may be a view of the file, which then stays open for as long as they are held."""
    at = len(_MARK) + number * _ENTRY.itemsize
    if len(entry := store.read_range(file, at, at + _ENTRY.itemsize)) == _ENTRY.itemsize:
        start, stop, digest = np.frombuffer(entry, _ENTRY)[0].tolist()
        if 0 <= start <= stop <= file.size:
            data = store.read_range(file, start, stop) if start < stop else b""
            if digest_of(data).encode() == digest:
                return np.frombuffer(data, row)
    store.read(file)  # which finds the damage, and removes the file
    raise DamagedError(f"{store.folder}/{file.path} changed while it was being read.")


def read_all_sections(store: Store, file: File, row: np.dtype[np.void]) -> Array:
    data = store.read(file)
    return np.frombuffer(data[np.frombuffer(data, _ENTRY, 1, len(_MARK))["start"][0] :], row)
