"""A source's files, each with its format and a fingerprint of its content."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from tokenmill.errors import InputError, require
from tokenmill.sources.compression import SUFFIXES
from tokenmill.sources.digests import measure_once
from tokenmill.sources.fetching import is_on_web, measure, unreadable
from tokenmill.sources.inputs import Compression, InputFile
from tokenmill.sources.listing import Match, matches_of
from tokenmill.sources.readers import READERS
from tokenmill.sources.settings import Source, SourceFormat
from tokenmill.storage.folder import digest_of
from tokenmill.storage.urls import is_url, redact

_BY_EXTENSION = {extension: name for name, reader in READERS.items() for extension in reader.extensions}
# Threads that hash smaller files than this only queue for the interpreter's lock.
_WORTH_A_THREAD = 1 << 17


def find_files(source: Source, base: str, *, exclude: Sequence[str], workers: int) -> list[InputFile]:
    """Sorted by name. Relative paths start at `base`. Nothing at or below a path or URL in `exclude` is read."""
    if source.files:
        return [_parallel(source.files, base, exclude, workers)]
    patterns = (source.path,) if isinstance(source.path, str) else source.path or ()
    unique: dict[str, Match] = {}
    for match in sorted(match for pattern in patterns for match in matches_of(pattern, base, exclude)):
        unique.setdefault(match.real, match)
    return _described(list(unique.values()), source.format, workers)


def _parallel(patterns: dict[str, str], base: str, exclude: Sequence[str], workers: int) -> InputFile:
    matches = []
    for column, pattern in patterns.items():
        first, *others = matches_of(pattern, base, exclude)
        if others:
            raise InputError(f"{redact(pattern)}: matches {len(others) + 1} files. Give one for the column {column!r}.")
        matches.append(first)
    files = _described(matches, "lines", workers)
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


def _described(matches: list[Match], given: SourceFormat | None, workers: int) -> list[InputFile]:
    kinds = [_kind_of(match, given) for match in matches]
    for format in {format for format, _ in kinds}:
        if extra := READERS[format].extra:
            require(*extra, purpose=f"The source format {format}")
    pool = ThreadPoolExecutor(workers)
    try:
        slow = {
            match: pool.submit(_measured, match)
            for match in matches
            if not match.tag and (match.size >= _WORTH_A_THREAD or is_url(match.path))
        }
        files = []
        for match, (format, compression) in zip(matches, kinds, strict=True):
            size, fingerprint = slow[match].result() if match in slow else _measured(match)
            files.append(
                InputFile(
                    name=match.name,
                    path=match.path,
                    size=size,
                    fingerprint=fingerprint,
                    format=format,
                    compression=compression,
                )
            )
        return files
    finally:
        pool.shutdown(cancel_futures=True)


def _kind_of(match: Match, given: SourceFormat | None) -> tuple[SourceFormat, Compression | None]:
    try:
        match.path.encode()
    except UnicodeEncodeError:
        raise InputError(f"{match.name!a}: this file's name is not valid UTF-8. Rename it.") from None
    stem, extension = os.path.splitext(match.name.lower())
    if compression := SUFFIXES.get(extension):
        extension = os.path.splitext(stem)[1]
    format = given or _BY_EXTENSION.get(extension)
    if format is None:
        cause = f"the extension {extension} is unknown" if extension else "its name has no extension to give the format"
        formats = ", ".join(name for name in READERS if name != "parallel")
        raise InputError(f"{match.name}: {cause}. Set format: for this source ({formats}), or leave the file out.")
    if compression and READERS[format].compressed:
        raise InputError(f"{match.name}: {format} cannot be read through {compression}. Decompress the file.")
    if READERS[format].compressed and is_on_web(match.path):
        raise InputError(f"{match.name}: {format} cannot be streamed from a web server. Download the file.")
    return format, compression


def _measured(match: Match) -> tuple[int, str]:
    if match.tag:
        return match.size, match.tag
    try:
        return measure(match.path) if is_url(match.path) else measure_once(match.path)
    except (FileNotFoundError, PermissionError) as error:
        raise unreadable(match.name, error) from None
