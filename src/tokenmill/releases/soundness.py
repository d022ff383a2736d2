"""Making sure that a cached shard is still what was written, before it is published again.

As with a source, its content is read only if storage says that the file has been touched. So the store remembers what
a listing said of each file of the last release, when that was known to be sound.
"""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import NamedTuple

import numpy as np

from tokenmill.core.errors import DamagedError, MissingError
from tokenmill.core.runtime import cores
from tokenmill.core.storage.filesystems import filesystem
from tokenmill.core.storage.folder import File, Folder, LocalFolder, digest_of
from tokenmill.core.storage.store import DIGESTS, SHARDS, Store
from tokenmill.shards.manifest import Manifest


class _Stamp(NamedTuple):
    """`version` is a hash of all that a write changes. A disk also tells the time of any change, and the links."""

    version: int
    changed: int = 0
    links: int = 0

    def stands_for(self, earlier: "_Stamp") -> bool:
        """Nothing sets the change time back. But it also moves when a release's link to the file comes or goes."""
        return self.version == earlier.version and (self.changed == earlier.changed or self.links != earlier.links)


@contextmanager
def sound_files(manifest: Manifest, store: Store, started: float, *, rehash: bool) -> Iterator[None]:
    """Around publishing: check each file, unless it is untouched or was first written since the build `started`.

    A damaged file is removed, and the MissingError makes the build's next attempt write it again.
    """
    memory = f"{DIGESTS}/{SHARDS}-{digest_of(str(store.output).encode())}"
    remembered = store.read_sealed(memory) or b""
    known = {name: _Stamp(*stamp) for name, *stamp in np.frombuffer(remembered, "<i8").reshape(-1, 4).tolist()}
    needed = {_hash(path) for path, _ in manifest.every_path()}
    stamps: dict[int, _Stamp] = {}
    doubtful = set[str]()
    for path, written, stamp in _listing(store.output):
        if (name := _hash(path)) in needed:
            stamps[name] = stamp
            is_trusted = (stamp.stands_for(known[name]) and not rehash) if name in known else written >= started
            if not is_trusted:
                doubtful.add(path)
    if doubtful:
        _check({file for file in manifest.every_file() if file.path in doubtful}, store)
    yield
    if isinstance(store.output, LocalFolder):  # publishing has linked the files
        for path, _, stamp in _listing(store.output):
            if (name := _hash(path)) in stamps and stamp.version == stamps[name].version:
                stamps[name] = stamp
    packed = np.array([(name, *stamps[name]) for name in sorted(stamps)], "<i8").tobytes()
    if packed != remembered:
        with suppress(OSError):  # the release is out, and without this the next run only checks more files
            store.write_sealed(memory, packed)


def _check(files: set[File], store: Store) -> None:
    def fault(file: File) -> str | None:
        try:
            store.read(file)
        except DamagedError as error:
            return str(error)
        return None

    with ThreadPoolExecutor(cores()) as pool:
        if faults := sorted(filter(None, pool.map(fault, files))):
            raise MissingError(faults[0])


def _listing(output: Folder) -> Iterator[tuple[str, float, _Stamp]]:
    """The path of each file in `shards/`, when it was written, and its stamp."""
    if isinstance(output, LocalFolder):
        with os.scandir(output.locate(SHARDS)) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):  # another build has just renamed it
                    status = entry.stat()
                    version = _hash(f"{status.st_ino} {status.st_size} {status.st_mtime_ns}")
                    yield (
                        f"{SHARDS}/{entry.name}",
                        status.st_mtime,
                        _Stamp(version, status.st_ctime_ns, status.st_nlink),
                    )
        return
    fs, key = filesystem(output.locate(SHARDS))
    for name, info in fs.find(key, detail=True).items():
        # S3, Google and Azure each have their own names for these.
        times = (info.get(field) for field in ("LastModified", "mtime", "last_modified"))
        written = next((time for time in times if isinstance(time, datetime)), None) or fs.modified(name)
        version = _hash(f"{info['size']} {written.timestamp()} {info.get('ETag') or info.get('etag')}")
        yield SHARDS + name.removeprefix(key), written.timestamp(), _Stamp(version)


def _hash(text: str) -> int:
    """Of 60 bits. A release can have millions of files, whose names would fill the memory."""
    return int(digest_of(os.fsencode(text))[:15], 16)
