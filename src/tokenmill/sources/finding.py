"""A source's files, each with its format and a fingerprint of its content."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from tokenmill.core.errors import InputError
from tokenmill.core.storage.folder import digest_of
from tokenmill.core.storage.urls import is_on_web, is_url, redact
from tokenmill.sources.digests import UNHASHED, Digests, Hashed, hash_file
from tokenmill.sources.fetching import UNCHECKED, open_path, refusing_unreadable
from tokenmill.sources.inputs import Compression, FileFault, FileFormat, InputFile, extractor_versions
from tokenmill.sources.listing import Commits, Match, matches_of
from tokenmill.sources.naming import is_side_file, kind_of, needs_seeking, require_reader
from tokenmill.sources.notes import FileNote, Note
from tokenmill.sources.settings import Source, SourceFormat
from tokenmill.sources.signatures import HEAD

# Threads that hash smaller files than this only queue for the interpreter's lock.
_WORTH_A_THREAD = 1 << 17


class Found(NamedTuple):
    """A source's files, sorted by name, and notes on those that were passed over."""

    files: list[InputFile]
    notes: list[FileNote]


def find_files(
    source: Source,
    base: str,
    *,
    exclude: Sequence[str],
    workers: int,
    digests: Digests | None = None,
    commits: Commits | None = None,
) -> Found:
    """Relative paths start at `base`. Nothing at or below a path or URL in `exclude` is read."""
    extractor_versions(source)  # to refuse a missing library before any work
    digests, commits = digests or Digests(), Commits() if commits is None else commits
    search = partial(matches_of, base=base, exclude=exclude, commits=commits)
    if source.files:
        return Found([_parallel(source.files, search, workers, digests)], [])
    data: list[Match] = []
    beside: list[Match] = []
    for pattern in (source.path,) if isinstance(source.path, str) else source.path or ():
        before = len(data)
        for match in search(pattern):
            (beside if _is_passed_over(match, pattern, source.format) else data).append(match)
        if len(data) == before:
            raise InputError(
                f"{redact(pattern)}: only side files match, such as {beside[-1].name}. "
                "Check the source's path. To read such a file, give its own path."
            )
    unique: dict[str, Match] = {}
    for match in sorted(data):
        unique.setdefault(match.real, match)
    side_files = sorted({match.name for match in beside if match.real not in unique})
    files = _described(list(unique.values()), source.format, workers, digests, digests.put_off)
    notes = [FileNote(Note.SIDE_FILES, name, 1) for name in side_files]
    return Found(files, notes)


def _is_passed_over(match: Match, pattern: str, given: SourceFormat | None) -> bool:
    """A file or a folder that the pattern names is read, whatever it is."""
    if os.path.basename(match.name) == os.path.basename(redact(pattern)):
        return False
    named = pattern.split("/")
    *folders, name = match.name.split("/")
    path = "/".join([*(folder for folder in folders if folder not in named), name])
    return is_side_file(path, match.size, given, partial(_head, match))


def _head(match: Match) -> bytes:
    with (
        refusing_unreadable(match.name),
        open_path(match.path, size=match.size, ahead=False, is_decoded=match.is_decoded) as stream,
    ):
        return stream.read(HEAD)


def _parallel(
    patterns: dict[str, str], search: Callable[[str], list[Match]], workers: int, digests: Digests
) -> InputFile:
    matches = []
    for column, pattern in patterns.items():
        first, *others = search(pattern)
        if others:
            raise InputError(f"{redact(pattern)}: matches {len(others) + 1} files. Give one for the column {column!r}.")
        matches.append(first)
    files = _described(matches, "lines", workers, digests, put_off=False)
    if archive := next((file for file in files if file.is_archive), None):
        raise InputError(f"{archive.name}: an archive cannot be one of the parallel files. Unpack it.")
    columns = tuple(zip(patterns, files, strict=True))
    contents = [f"{column}\0{file.compression}\0{file.fingerprint}\0".encode() for column, file in columns]
    return InputFile(
        name=files[0].name,
        path=files[0].path,
        size=sum(file.size for file in files),
        fingerprint=digest_of(*contents),
        format="parallel",
        columns=columns,
    )


def _described(
    matches: list[Match], given: SourceFormat | None, workers: int, digests: Digests, put_off: bool
) -> list[InputFile]:
    kinds = [_kind_of(match, given) for match in matches]
    for format in {format for format, _ in kinds}:
        require_reader(format)
    known = [_known(match, digests) or (Hashed(match.size, UNHASHED) if put_off else None) for match in matches]
    taken = _hashed([match for match, one in zip(matches, known, strict=True) if one is None], workers)
    hashed = [one or digests.add(next(taken)) for one in known]
    return [
        InputFile(
            name=match.name,
            path=match.path,
            size=size,
            fingerprint=digest,
            format=format,
            compression=packing,
            is_decoded=match.is_decoded,
        )
        for match, (size, digest, _), (format, packing) in zip(matches, hashed, kinds, strict=True)
    ]


def _known(match: Match, digests: Digests) -> Hashed | None:
    if digests.unchecked:
        return Hashed(match.size, UNCHECKED)
    if match.tag:
        return Hashed(match.size, match.tag)
    with refusing_unreadable(match.name):
        return digests.recall(match.path)


def _hashed(matches: list[Match], workers: int) -> Iterator[Hashed]:
    pool = ThreadPoolExecutor(workers)
    try:
        is_slow = (match for match in matches if match.size >= _WORTH_A_THREAD or is_url(match.path))
        slow = {match: pool.submit(hash_named, match.name, match.path) for match in is_slow}
        return iter([slow[one].result() if one in slow else hash_named(one.name, one.path) for one in matches])
    finally:
        pool.shutdown(cancel_futures=True)


def hash_named(name: str, path: str) -> Hashed:
    with refusing_unreadable(name):
        return hash_file(path)


def _kind_of(match: Match, given: SourceFormat | None) -> tuple[FileFormat, Compression | None]:
    try:
        match.path.encode()
    except UnicodeEncodeError:
        raise InputError(f"{match.name!a}: this file's name is not valid UTF-8. Rename it.") from None
    try:
        format, compression = kind_of(match.name, given)
    except FileFault as fault:
        raise fault.within(match.name) from None
    if needs_seeking(format) and is_on_web(match.path):
        raise InputError(f"{match.name}: {format} cannot be streamed from a web server. Download the file.")
    return format, compression
