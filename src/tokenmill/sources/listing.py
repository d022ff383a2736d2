"""The files that a path, folder, glob or URL stands for. A name that exists is never taken for a glob."""

import glob
import os
import re
import stat
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from tokenmill.core.errors import InputError
from tokenmill.core.storage.filesystems import filesystem, require_bucket
from tokenmill.core.storage.urls import is_on_web, is_url, redact, resolve, without_file_scheme
from tokenmill.sources.fetching import refusing_unreadable, tag_of

_RECOVERED = "lost+found"
"""The folder at the top of a Linux disk that only root may read."""


class Match(NamedTuple):
    """A file that was found. `real` is the same for every way to reach it. `tag` is object storage's fingerprint."""

    name: str
    path: str
    real: str
    size: int
    tag: str | None = None


def matches_of(pattern: str, base: str, exclude: Sequence[str]) -> list[Match]:
    """At least one file; none that is excluded, and none that is hidden unless the pattern spells out its dot."""
    pattern = without_file_scheme(pattern)
    with refusing_unreadable(redact(pattern)):
        found = list(_remote(pattern, exclude) if is_url(pattern) else _Walk(base, pattern, exclude).matches())
    if not found:
        start = "" if is_url(pattern) or os.path.isabs(os.path.expanduser(pattern)) else f", which starts at {base}"
        raise InputError(
            f"{redact(pattern)}: no file matches. Check the source's path{start}; "
            "hidden files, the output and the store are never read."
        )
    return found


class _Walk:
    """A search of the local disk for one pattern."""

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
            pattern = os.path.relpath(self._path, root)
            self._require_readable(root, pattern.split(os.sep))
            names = sorted(glob.iglob(pattern, root_dir=root, recursive=True))
        real, shown = os.path.realpath(root), os.path.relpath(root, self._base) if self._is_relative else root
        for name in names:
            path = os.path.normpath(os.path.join(root, name))
            is_direct = name and os.sep not in name and not os.path.islink(path)
            target = os.path.join(real, name) if is_direct else os.path.realpath(path)
            yield from self._below(os.path.normpath(os.path.join(shown, name)), path, target)

    def _require_readable(self, root: str, levels: list[str]) -> None:
        """Python's glob takes a folder that it cannot read for an empty one, which would lose files without a word."""
        for depth, level in enumerate(levels):
            for name in glob.iglob(os.path.join(*levels[:depth], ""), root_dir=root, recursive=True) if depth else [""]:
                folder = os.path.join(root, name, os.curdir)
                try:
                    os.scandir(folder).close() if glob.has_magic(level) else os.stat(folder)
                except (FileNotFoundError, NotADirectoryError):
                    continue
                except OSError:
                    real = os.path.realpath(folder)
                    if os.path.basename(real) != _RECOVERED and not (real + os.sep).startswith(self._excluded):
                        raise

    def _below(self, name: str, path: str, real: str) -> Iterator[Match]:
        if (real + os.sep).startswith(self._excluded) or real in self._visited:
            return
        self._visited.add(real)
        with refusing_unreadable(name):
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
    fs, key = filesystem(url)
    try:
        found = list(_listed(fs, key, url))
    except FileNotFoundError:
        found = []
    if not found:
        require_bucket(url)
    excluded = tuple(redact(path).rstrip("/") + "/" for path in exclude)
    for path, info in found:
        name = redact(path)
        if not (name + "/").startswith(excluded):
            yield Match(name, path, path, info["size"] or 0, tag_of(path, info))


def _listed(fs: Any, key: str, url: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each file's URL, spelled as the source's is, and its details."""
    try:
        if (info := fs.info(key))["type"] == "file":
            yield url, info
            return
    except (FileNotFoundError, PermissionError):
        # Keys that are limited to `raw/` are denied the name `raw`, and can still list what is below it.
        if is_on_web(url) and not glob.has_magic(url.partition("?")[0]):
            raise
    root = key = key.rstrip("/")
    while glob.has_magic(root) and not fs.isdir(root):
        root = root.rpartition("/")[0]
    prefix = url.rstrip("/").removesuffix(key[len(root) :])
    for name, info in _matching(fs, root, key[len(root) :].split("/")[1:]):
        below = name[len(root) :]
        if info["type"] == "file" and "/." not in below and not name.endswith("/"):
            yield prefix + below, info


def _matching(fs: Any, folder: str, patterns: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """What a glob matches below a folder, given a pattern for each level.

    fsspec's own glob takes a folder that it fails to list for an empty one, so a busy server would lose files.
    """
    from fsspec.utils import glob_translate

    if not patterns:
        yield from fs.find(folder, detail=True).items()
    elif patterns[0] == "**":
        rest = "/".join(patterns)
        wanted = re.compile(f"{glob_translate(rest)}|{glob_translate(f'{rest}/**')}")
        yield from (item for item in _matching(fs, folder, []) if wanted.match(item[0][len(folder) + 1 :]))
    else:
        for info in fs.ls(folder, detail=True):
            name = info["name"].rstrip("/")
            if name != folder and fnmatchcase(name[len(folder) + 1 :], patterns[0]):
                if info["type"] == "directory":
                    yield from _matching(fs, name, patterns[1:])
                elif len(patterns) == 1:
                    yield info["name"], info
