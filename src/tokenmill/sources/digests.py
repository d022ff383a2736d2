"""The digests of local files that this process has taken, so that one run hashes its corpus once.

A digest stands while the file's inode, size and times do. As in git, it is not kept if those times were recent when the
file was read: a second write within one tick of the file system's clock would leave them as they were.
"""

import os
from time import time_ns
from typing import NamedTuple

from tokenmill.sources.fetching import measure

# The coarsest clock in use, that of FAT, ticks every two seconds.
_SETTLED_NS = 3_000_000_000


class _Stamp(NamedTuple):
    """What the file system says of a file. No program can set `changed` back, as `cp -p` sets `modified`."""

    device: int
    inode: int
    size: int
    modified: int
    changed: int

    @classmethod
    def of(cls, path: str) -> "_Stamp":
        status = os.stat(path)
        return cls(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


_KNOWN: dict[str, tuple[_Stamp, str]] = {}


def measure_once(path: str) -> tuple[int, str]:
    """A local file's size and the digest of its content."""
    started, stamp = time_ns(), _Stamp.of(path)
    if (known := _KNOWN.get(path)) and known[0] == stamp:
        return stamp.size, known[1]
    size, digest = measure(path)
    if max(stamp.modified, stamp.changed) < started - _SETTLED_NS and size == stamp.size and _Stamp.of(path) == stamp:
        _KNOWN[path] = stamp, digest
    return size, digest
