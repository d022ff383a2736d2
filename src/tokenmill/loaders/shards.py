"""The rows of one split, numbered across its shards. A shard's files are mapped when a row first needs them."""

import os
import resource
import threading
import weakref
from bisect import bisect_right
from collections import deque
from itertools import accumulate
from typing import Any

import numpy as np

from tokenmill.faults import retry_transient
from tokenmill.formats import FORMATS
from tokenmill.formats.base import Reader
from tokenmill.manifest import Manifest
from tokenmill.ragged import Array
from tokenmill.release_folders import locate
from tokenmill.storage.arrays import Buffer, unpack
from tokenmill.storage.folder import File, Folder, map_file

_MOST_MAPS = 16_384


class _Maps:
    """The open memory maps of a process. Each holds a file descriptor, so they are kept to a quarter of the limit.

    The oldest maps are let go first: under a shuffle no rule does better, and this one costs a hit nothing.
    """

    def __init__(self) -> None:
        self._held: deque[tuple[weakref.ref[Shards], int | str, int]] = deque()
        self._files = 0
        self._lock = threading.Lock()
        os.register_at_fork(
            before=self._lock.acquire, after_in_parent=self._lock.release, after_in_child=self._lock.release
        )

    def admit(self, owner: "Shards", key: int | str, files: int) -> None:
        allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        budget = _MOST_MAPS if allowed == resource.RLIM_INFINITY else min(allowed // 4, _MOST_MAPS)
        with self._lock:
            while self._held and self._files + files > budget:
                reference, old_key, old_files = self._held.popleft()
                self._files -= old_files
                if (old_owner := reference()) is not None:
                    old_owner.mapped.pop(old_key, None)
            self._held.append((weakref.ref(owner), key, files))
            self._files += files


_MAPS = _Maps()


class Shards:
    """The shards of one split of one release. A fault of storage that can pass is retried, as in a build."""

    def __init__(self, folder: Folder, manifest: Manifest, split: str) -> None:
        self.folder, self.manifest, self.name = folder, manifest, split
        self.lanes = manifest.layout.lane_count
        self.split = manifest.splits[split]
        self.starts = [0, *accumulate(shard.rows for shard in self.split.shards)]
        self.mapped: dict[int | str, Any] = {}
        """Readers by shard number, and array files by path."""
        self._format = next(name for name in FORMATS if name in manifest.formats)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.folder.url, self.manifest.release, self.name)

    def locate(self, row: int) -> tuple[int, int]:
        """A row's shard, and its position there."""
        number = bisect_right(self.starts, row) - 1
        return number, row - self.starts[number]

    def read(self, rows: Array) -> list[list[Any]]:
        """Each row's value for each column. Copy what is kept: a view holds its file open."""
        found: list[Any] = [None] * len(rows)
        copied = start = stop = 0
        # In rising order, a shard is opened once for all of its rows, and so is a Parquet row group.
        order = rows.argsort().tolist()
        for at, row in zip(order, np.sort(rows).tolist(), strict=True):
            if row >= stop:
                number = bisect_right(self.starts, row) - 1
                start, stop = self.starts[number : number + 2]
                reader: Any = self.mapped.get(number)
                if reader is None:
                    # Opening may let go of other shards, whose files would stay open behind the views read so far.
                    done = order.index(at, copied)
                    for earlier in order[copied:done]:
                        found[earlier] = [value.copy() for value in found[earlier]]
                    copied, reader = done, self._open(number)
            found[at] = reader(row - start)
        return found

    def arrays(self, file: File) -> dict[str, Array]:
        """A shard's plan, origins or order, in the narrow types that they are stored in."""
        arrays: dict[str, Array] | None = self.mapped.get(file.path)
        if arrays is None:
            _MAPS.admit(self, file.path, 1)
            arrays = self.mapped[file.path] = unpack(self._map(file))
        return arrays

    def _map(self, file: File) -> Buffer:
        return retry_transient(lambda: map_file(self.folder.fetch(file)))

    def _open(self, number: int) -> Reader:
        files = self.split.shards[number].files[self._format]
        _MAPS.admit(self, number, len(files))
        content = {suffix: self._map(file) for suffix, file in files.items()}
        reader = self.mapped[number] = FORMATS[self._format].open(self.manifest.columns, content)
        return reader


def _reopen(url: str, release: str, split: str) -> Shards:
    folder, manifest, _ = retry_transient(lambda: locate(url, release))
    return Shards(folder, manifest, split)
