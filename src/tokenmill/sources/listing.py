"""The files that a path, folder, glob or URL stands for. A name that exists is never taken for a glob."""

import glob
import os
import re
import stat
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

from tokenmill.core.errors import InputError
from tokenmill.core.storage.filesystems import filesystem, require_bucket
from tokenmill.core.storage.urls import is_on_web, is_url, redact, resolve, without_file_scheme
from tokenmill.sources.fetching import is_in_repository, refusing_unreadable, tag_of

if TYPE_CHECKING:
    from tokenmill.core.storage.hub_files import Repository

_RECOVERED = "lost+found"
"""The folder at the top of a Linux disk that only root may read."""


class Match(NamedTuple):
    """A file that was found. `real` is the same for every way to reach it. `tag` is object storage's fingerprint."""

    name: str
    path: str
    real: str
    size: int
    tag: str | None = None
    is_decoded: bool = False


class Commits(dict["Repository", "Repository"]):
    """Each of the hub's repositories at its commit, so that all of a build's paths see the same one."""

    def __missing__(self, repository: "Repository") -> "Repository":
        return self.setdefault(repository, repository.at_its_commit())


def matches_of(pattern: str, base: str, exclude: Sequence[str], commits: Commits) -> list[Match]:
    """At least one file; none that is excluded, and none that is hidden unless the pattern spells out its dot."""
    pattern = without_file_scheme(pattern)
    with refusing_unreadable(redact(pattern)):
        if is_in_repository(pattern):
            found = list(_in_repository(pattern, commits))
        else:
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
    folders = {path[: slash.start()] for path, _ in found for slash in re.finditer("/", path)}
    for path, info in found:
        name, size = redact(path), info["size"] or 0
        is_marker = not size and path in folders  # some tools make an empty object for each folder
        if not (is_marker or (name + "/").startswith(excluded)):
            yield Match(name, path, path, size, tag_of(path, info), info.get("contentEncoding") == "gzip")


def _listed(fs: Any, key: str, url: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each file's URL, spelled as the source's is, and its details."""
    try:
        if (info := fs.info(key))["type"] == "file":
            if is_on_web(url) or not url.endswith("/"):
                yield url, info
            if is_on_web(url) or (info["size"] and not url.endswith("/")):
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
        if info["type"] == "file" and below and "/." not in below and not name.endswith("/"):
            yield prefix + below, info


def _matching(fs: Any, folder: str, patterns: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """What a glob matches below a folder, given a pattern for each level.

    fsspec's own glob takes a folder that it fails to list for an empty one, so a busy server would lose files.
    """
    if not patterns:
        yield from fs.find(folder, detail=True).items()
    elif patterns[0] == "**":
        wanted = _expression_of(patterns)
        yield from (item for item in _matching(fs, folder, []) if wanted.match(item[0][len(folder) + 1 :]))
    else:
        for info in fs.ls(folder, detail=True):
            name = info["name"].rstrip("/")
            if name != folder and fnmatchcase(name[len(folder) + 1 :], patterns[0]):
                if info["type"] == "directory":
                    yield from _matching(fs, name, patterns[1:])
                elif len(patterns) == 1:
                    yield info["name"], info


def _expression_of(patterns: list[str]) -> re.Pattern[str]:
    """For the paths that a glob matches, and those below them."""
    from fsspec.utils import glob_translate

    whole = "/".join(patterns)
    return re.compile(f"{glob_translate(whole)}|{glob_translate(f'{whole}/**')}" if patterns else ".")


def _in_repository(url: str, commits: Commits) -> Iterator[Match]:
    """Each file's name is spelled as the source's is, and its path names the commit."""
    from tokenmill.core.storage.hub_files import Repository

    repository, pattern = Repository.at(url)
    repository, start = commits[repository], url.removesuffix(pattern).rstrip("/")
    levels = [level for level in pattern.split("/") if level]
    entries = _entries_for(repository, levels)
    existing = {entry["path"] for entry in entries}
    fixed = next((at for at, level in enumerate(levels) if glob.has_magic(level)), len(levels))
    fixed = max(at for at in range(fixed, len(levels) + 1) if at == fixed or "/".join(levels[:at]) in existing)
    root, wanted = "".join(f"{level}/" for level in levels[:fixed]), _expression_of(levels[fixed:])
    for entry in entries:
        path = entry["path"]
        below = path.removeprefix(root)
        is_below = path.startswith(root) and wanted.match(below) and "/." not in f"/{below}"
        if entry["type"] == "file" and (is_below or path == "/".join(levels)):
            pinned = repository.url_of(path)
            yield Match(f"{start}/{path}", pinned, pinned, entry["size"], tag_of(pinned, {"blob_id": entry["oid"]}))


def _entries_for(repository: "Repository", levels: list[str]) -> list[dict[str, Any]]:
    """All that a path or glob can match, from as few listings as it allows."""
    fixed = list(takewhile(lambda level: not glob.has_magic(level), levels))
    folder = "/".join(fixed)
    if levels and fixed == levels and ((entry := repository.entry(folder)) is None or entry["type"] == "file"):
        return [entry] if entry else []
    try:
        if len(levels) == len(fixed) + 1:
            entries = list(repository.entries(folder, recursive=False))
            folders = (entry["path"].rpartition("/")[2] for entry in entries if entry["type"] == "directory")
            if not any(name == levels[-1] or fnmatchcase(name, levels[-1]) for name in folders):
                return entries
        return list(repository.entries(folder, recursive=True))
    except FileNotFoundError:
        return []
