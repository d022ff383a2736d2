"""The remembered digests of local files, so that an unchanged file is not read.

A digest stands while the file's inode, size and times do. As in git, it is not kept if those times were recent when the
file was read: a second write within one tick of the file system's clock would leave them as they were.
"""

import json
import os
from time import time_ns
from typing import NamedTuple

from tokenmill.core.storage.folder import digest_of
from tokenmill.core.storage.store import DIGESTS, Store
from tokenmill.core.storage.urls import is_url
from tokenmill.sources.fetching import measure

UNHASHED = ""
"""The fingerprint of a file whose hashing is left to the workers."""

# The coarsest clock in use, that of FAT, ticks every two seconds.
_SETTLED_NS = 3_000_000_000

_TAKEN_HERE: dict[str, str] = {}
"""This process's digests, by stamp. The command line hashes while its server starts, and its flow finds them here."""


class Hashed(NamedTuple):
    """A file's size and digest. The digest may be trusted later if it has a `stamp`."""

    size: int
    digest: str
    stamp: str | None = None


def _stamp(path: str, status: os.stat_result) -> str:
    """Nothing sets the change time back, as `cp -p` does the other. The device's number differs among machines."""
    return digest_of(repr((path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())


def hash_file(path: str) -> Hashed:
    """Read a file, wherever it is."""
    if is_url(path):
        return Hashed(*measure(path))
    started, before = time_ns(), os.stat(path)
    size, digest = measure(path)
    stamp, is_settled = _stamp(path, before), max(before.st_mtime_ns, before.st_ctime_ns) < started - _SETTLED_NS
    is_same = size == before.st_size and _stamp(path, os.stat(path)) == stamp
    return Hashed(size, digest, stamp if is_settled and is_same else None)


class Digests:
    """The digests that one build trusts: those that its output's last run left in the store, unless it must `rehash`.

    With `put_off`, the other files stay UNHASHED for now. With `unchecked`, no file needs one.
    """

    def __init__(
        self, store: Store | None = None, *, rehash: bool = False, put_off: bool = False, unchecked: bool = False
    ) -> None:
        self.put_off, self.unchecked, self._rehash = put_off, unchecked, rehash
        self._stored: dict[str, str] = json.loads((store and store.read_sealed(_path(store))) or "{}")
        self._used: dict[str, str] = {}

    def recall(self, path: str) -> Hashed | None:
        if self._rehash or is_url(path):
            return None
        stamp = _stamp(path, status := os.stat(path))
        digest = self._stored.get(stamp) or _TAKEN_HERE.get(stamp)
        return self.add(Hashed(status.st_size, digest, stamp)) if digest else None

    def add(self, hashed: Hashed) -> Hashed:
        if hashed.stamp:
            self._used[hashed.stamp] = _TAKEN_HERE[hashed.stamp] = hashed.digest
        return hashed

    def save(self, store: Store) -> None:
        if self._used != self._stored:
            store.write_sealed(_path(store), json.dumps(self._used).encode())


def _path(store: Store) -> str:
    """Several outputs can share a store."""
    return f"{DIGESTS}/{digest_of(str(store.output).encode())}"
