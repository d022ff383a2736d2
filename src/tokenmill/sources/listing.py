"""The files that a path, folder, glob or URL stands for. A name that exists is never taken for a glob."""

import glob
import os
import stat
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tokenmill.errors import InputError, require
from tokenmill.sources.fetching import tag_of, unreadable
from tokenmill.storage.folder import filesystem
from tokenmill.storage.urls import is_url, redact, resolve


class Match(NamedTuple):
    """`real` is the same for every way to reach one file. `tag` is the fingerprint that object storage gave."""

    name: str
    path: str
    real: str
    size: int
    tag: str | None = None


def matches_of(pattern: str, base: str, exclude: Sequence[str]) -> list[Match]:
    """At least one file; none that is excluded, and none that is hidden unless the pattern spells out its dot."""
    pattern = pattern.removeprefix("file://")
    if is_url(pattern):
        found = list(_remote(pattern, exclude))
    else:
        try:
            found = list(_Walk(base, pattern, exclude).matches())
        except OSError as error:
            raise unreadable(error.filename or pattern, error) from None
    if not found:
        start = "" if is_url(pattern) or os.path.isabs(os.path.expanduser(pattern)) else f", which starts at {base}"
        raise InputError(
            f"{redact(pattern)}: no file matches. Check the source's path{start}; "
            "hidden files, the output and the store are never read."
        )
    return found


class _Walk:
    def __init__(self, base: str, pattern: str, exclude: Sequence[str]) -> None:
        self._base = os.path.abspath(base)
        self._path = resolve(pattern, self._base)
        self._is_relative = not os.path.isabs(os.path.expanduser(pattern))
        self._excluded = tuple(os.path.join(os.path.realpath(path), "") for path in exclude if not is_url(path))
        self._visited: set[str] = set()

    def matches(self) -> Iterator[Match]:
        root = self._path
        while not os.path.lexists(root):
            root = os.path.dirname(root)
        if root == self._path:
            names = [""]
        else:
            names = sorted(glob.iglob(os.path.relpath(self._path, root), root_dir=root, recursive=True))
        real, shown = os.path.realpath(root), os.path.relpath(root, self._base) if self._is_relative else root
        for name in names:
            path = os.path.normpath(os.path.join(root, name))
            is_direct = name and os.sep not in name and not os.path.islink(path)
            target = os.path.join(real, name) if is_direct else os.path.realpath(path)
            yield from self._below(os.path.normpath(os.path.join(shown, name)), path, target)

    def _below(self, name: str, path: str, real: str) -> Iterator[Match]:
        if (real + os.sep).startswith(self._excluded) or real in self._visited:
            return
        self._visited.add(real)
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            yield Match(name, path, real, status.st_size)
        elif not stat.S_ISDIR(status.st_mode):
            raise InputError(f"{name}: not a regular file, so it cannot be read twice. Save its content to a file.")
        else:
            with os.scandir(path) as listing:
                entries = sorted((entry for entry in listing if entry.name[0] != "."), key=lambda entry: entry.name)
            prefix = "" if name == "." else os.path.join(name, "")
            for entry in entries:
                target = os.path.realpath(entry.path) if entry.is_symlink() else f"{real}{os.sep}{entry.name}"
                yield from self._below(prefix + entry.name, entry.path, target)


def _remote(url: str, exclude: Sequence[str]) -> Iterator[Match]:
    if url.startswith("s3://"):
        require("s3", "s3fs", purpose=redact(url))
    try:
        fs, key = filesystem(url)
    except (ImportError, ValueError) as error:
        raise InputError(f"{redact(url)}: cannot be opened ({redact(str(error))}). Check the URL.") from None
    try:
        found = list(_listed(fs, key, url))
    except FileNotFoundError:
        found = []
    except PermissionError as error:
        raise unreadable(redact(url), error) from None
    if not found and url.startswith("s3://") and not fs.exists(bucket := key.partition("/")[0]):
        raise InputError(f"{redact(url)}: there is no bucket {bucket!r}. Check its name, and the storage's address.")
    excluded = tuple(redact(path).rstrip("/") + "/" for path in exclude)
    for path, info in found:
        name = redact(path)
        if not (name + "/").startswith(excluded):
            yield Match(name, path, path, info["size"] or 0, tag_of(path, info))


def _listed(fs: Any, key: str, url: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each file's URL, spelled as the source's is, and its details."""
    if fs.isfile(key):
        yield url, fs.info(key)
        return
    root = key = key.rstrip("/")
    while glob.has_magic(root) and not fs.isdir(root):
        root = root.rpartition("/")[0]
    prefix = url.rstrip("/").removesuffix(key[len(root) :])
    if root == key:
        listing = fs.find(root, detail=True)
    else:
        listing = fs.glob(glob.escape(root) + key[len(root) :], detail=True)
        for name in [name for name, info in listing.items() if info["type"] == "directory"]:
            listing |= fs.find(name, detail=True)
    for name, info in listing.items():
        below = name[len(root) :]
        if info["type"] == "file" and "/." not in below and not name.endswith("/"):
            yield prefix + below, info
