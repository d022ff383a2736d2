"""The rows of one split, numbered across its shards. A shard's files are mapped when a row first needs them."""

import os
import resource
import threading
import weakref
from bisect import bisect_right
from collections import deque
from contextlib import AbstractContextManager
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import numpy as np

from tokenmill.core.ragged import Array, offsets_of
from tokenmill.core.storage.arrays import Buffer, unpack
from tokenmill.core.storage.cache import Cache
from tokenmill.core.storage.faults import retry_transient
from tokenmill.core.storage.folder import File, Folder, LocalFolder
from tokenmill.loaders.fingerprints import Fingerprint, fingerprints
from tokenmill.shards.columns import Rows
from tokenmill.shards.formats import FORMATS
from tokenmill.shards.formats.base import Reader
from tokenmill.shards.index import IndexedShards
from tokenmill.shards.manifest import Manifest, Shard, noticing_removal
from tokenmill.shards.release_folders import locate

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
    """The shards of one split of one release. A fault of storage that can pass is retried, as in a build.

    Those of a remote `folder` are read through this machine's cache, which is kept within `cache_size` bytes.
    With a `source`'s number, the split has only that source's shards, and its rows are numbered from 0.
    """

    def __init__(
        self, folder: Folder, manifest: Manifest, split: str, cache_size: int | None = None, source: int | None = None
    ) -> None:
        self.folder, self.manifest, self.name, self.source = folder, manifest, split, source
        self.lanes = manifest.layout.lane_count
        self.split = manifest.splits[split] if source is None else manifest.splits[split].of_source(source)
        self.pages = self.split.pages
        self.first_shards = [0, *accumulate(page.shards for page in self.pages)]
        """The number of each page's first shard."""
        self.mapped: dict[int | str, Any] = {}
        """Readers by shard number, and array files by path."""
        self.page_rows = [0, *accumulate(page.rows for page in self.pages)]
        """The first row of each page."""
        self._page_ends = np.array(self.page_rows[1:], np.int64)
        self._page_sources = np.array([page.source for page in self.pages], np.int64)
        self._shard_rows: dict[int, list[int]] = {}
        self._plans: dict[int, File] = {}
        self._format = next(name for name in FORMATS if name in manifest.formats)
        self._cache = Cache(cache_size)
        self._evictable: dict[int | str, list[File]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.folder.url, self.manifest.release, self.name, self._cache.size, self.source)

    @property
    def is_remote(self) -> bool:
        return not isinstance(self.folder, LocalFolder)

    @cached_property
    def row_digests(self) -> dict[str, str]:
        """What names these rows, whatever the release is called. See `Manifest.row_digests`."""
        with self.noticing_removal():
            return self.manifest.row_digests(self.name)

    @cached_property
    def source_pages(self) -> dict[str, range]:
        """The pages of each source that has any, by its name. A source's pages follow each other."""
        found: dict[str, range] = {}
        for at, page in enumerate(self.pages):
            name = self.manifest.sources[page.source].name
            found[name] = range(found[name].start if name in found else at, at + 1)
        return found

    @cached_property
    def source_rows(self) -> dict[str, int]:
        return {name: self.page_rows[one.stop] - self.page_rows[one.start] for name, one in self.source_pages.items()}

    @cached_property
    def fingerprints(self) -> list[Fingerprint]:
        """What names the rows of each source that has any."""
        with self.noticing_removal():
            return fingerprints(self.manifest, self.split)

    def sources_of(self, rows: Array) -> Array:
        """The number of each row's source."""
        sources: Array = self._page_sources[self._page_ends.searchsorted(rows, "right")]
        return sources

    def counts(self, page: int, name: str) -> Array:
        """The `rows`, `groups` or `bucket_rows` of each shard of a page."""
        if isinstance(shards := self.split.shards, IndexedShards):
            with self.noticing_removal():
                return shards.table(page).columns[name]
        return np.array([getattr(shard, name) for shard in shards[slice(*self.first_shards[page : page + 2])]])

    def locate(self, row: int) -> tuple[int, int]:
        """A row's shard, and its position there."""
        number, start, _ = self._around(row)
        return number, row - start

    def read(self, rows: Array) -> list[list[Any]]:
        """Each row's value for each column. Copy what is kept: a view holds its file open."""
        found: list[Any] = [None] * len(rows)
        copied = start = stop = 0
        # In rising order, a shard is opened once for all of its rows, and so is a Parquet row group.
        order = rows.argsort().tolist()
        for at, row in zip(order, np.sort(rows).tolist(), strict=True):
            if row >= stop:
                number, start, stop = self._around(row)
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
            arrays = self.mapped[file.path] = unpack(*self._map(file.path, [file]))
        return arrays

    def plan(self, number: int) -> dict[str, Array]:
        """The `arrays` of a shard's plan."""
        if number not in self._plans:
            with self.noticing_removal():
                self._plans[number] = self.split.shards[number].plan
        return self.arrays(self._plans[number])

    def checked(self, file: File) -> Buffer:
        """Any file of the release, with its digest checked. No copy of it is kept."""
        with self.noticing_removal():
            return retry_transient(partial(self.folder.read_checked, file))

    def row_files(self, shard: Shard) -> dict[str, File]:
        """Those of the format that is read, by suffix."""
        return shard.files[self._format]

    def whole(self, shard: Shard) -> Rows:
        """All the rows of one shard, with their digests checked."""
        files = {suffix: self.checked(file) for suffix, file in self.row_files(shard).items()}
        return FORMATS[self._format].read_all(self.manifest.columns, files, shard.rows)

    def download(self, number: int, with_plan: bool) -> None:
        """Put in the cache what reading a remote shard's rows needs."""
        shard = self.split.shards[number]
        for file in [*self.row_files(shard).values(), *[shard.plan] * with_plan]:
            if not self._cache.has(file):
                self._cache.map(self.folder, file)

    def _starts(self, page: int) -> list[int]:
        """The first row of each of a page's shards, and then that of the next page."""
        if page not in self._shard_rows:
            self._shard_rows[page] = (self.page_rows[page] + offsets_of(self.counts(page, "rows"))).tolist()
        return self._shard_rows[page]

    def _around(self, row: int) -> tuple[int, int, int]:
        """A row's shard, with its first row and that of the next."""
        page = bisect_right(self.page_rows, row) - 1
        starts = self._shard_rows.get(page) or self._starts(page)
        at = bisect_right(starts, row) - 1
        return self.first_shards[page] + at, starts[at], starts[at + 1]

    def _open(self, number: int) -> Reader:
        with self.noticing_removal():  # a page of the index may have to be read
            files = self.row_files(self.split.shards[number])
        content = dict(zip(files, self._map(number, list(files.values())), strict=True))
        reader = self.mapped[number] = FORMATS[self._format].open(self.manifest.columns, content)
        return reader

    def _map(self, key: int | str, files: list[File]) -> list[Buffer]:
        _MAPS.admit(self, key, len(files))
        with self.noticing_removal():
            if isinstance(self.folder, LocalFolder):
                return list(map(self.folder.map, files))
            if self._cache.size is not None:
                self._let_go_of_evicted()
                self._evictable[key] = files
            return [retry_transient(partial(self._cache.map, self.folder, file)) for file in files]

    def noticing_removal(self) -> AbstractContextManager[None]:
        return noticing_removal(self.folder, self.manifest.release)

    def _let_go_of_evicted(self) -> None:
        """A removed file takes up its room for as long as it is mapped."""
        for key, files in list(self._evictable.items()):
            if not all(map(self._cache.has, files)):
                self.mapped.pop(key, None)
                self._evictable.pop(key, None)


def _reopen(url: str, release: str, split: str, cache_size: int | None = None, source: int | None = None) -> Shards:
    folder, manifest, _ = retry_transient(lambda: locate(url, release))
    return Shards(folder, manifest, split, cache_size, source)
