"""Which of an archive's members are read, and in which format. The rules are those of a folder."""

import posixpath
from collections.abc import Iterator
from functools import partial

from tokenmill.sources.archives import tar, zip
from tokenmill.sources.archives.entry import Entry
from tokenmill.sources.inputs import FileFault, InputFile, Member, Reading
from tokenmill.sources.naming import is_document, is_side_file, kind_of, needs_seeking, require_reader
from tokenmill.sources.notes import Note, Noted
from tokenmill.sources.readers import READERS
from tokenmill.sources.signatures import HEAD
from tokenmill.sources.streams import peek

_ENTRIES = {"tar": tar.entries, "zip": zip.entries}


def name_in(archive: InputFile, member: str) -> str:
    """What traces and messages call a member."""
    return f"{archive.name}/{member}"


def members_of(file: InputFile, reading: Reading) -> Iterator[Member | Noted]:
    """The members to read, and notes on the others."""
    seen: set[str] = set()
    for entry in _ENTRIES[file.format](file):
        name = posixpath.normpath(entry.name).lstrip("/")
        if any(_is_hidden(level) for level in name.split("/")):
            continue
        if entry.is_link:
            yield Noted(Note.LINKED_MEMBERS, 1)
            continue
        head, chunks = peek(entry.chunks, HEAD)
        if is_side_file(name, entry.size, reading.format, partial(bytes, head)):
            yield Noted(Note.SIDE_MEMBERS, 1)
            continue
        if reading.format is None and is_document(name):
            yield Noted(Note.DOCUMENTS, 1)
        if name in seen:
            yield Noted(Note.REPEATED_MEMBERS, 1)
        seen.add(name)
        try:
            member = _member(name, entry._replace(chunks=chunks), file, reading)
        except FileFault as fault:
            raise fault.within(name_in(file, name)) from None
        yield member
    if not seen:
        raise FileFault(
            "this archive holds no file to read; hidden files, side files and links are passed over. "
            "Check the source's path, or unpack the archive and name the files."
        )


def _is_hidden(level: str) -> bool:
    return level.startswith(".") and level != ".."


def _member(name: str, entry: Entry, file: InputFile, reading: Reading) -> Member:
    try:
        format, compression = kind_of(name, reading.format)
    except FileFault as fault:
        raise FileFault(f"{fault.message} To choose among its members, unpack the archive.") from None
    if format not in READERS:
        raise FileFault("an archive inside an archive is not read. Unpack the outer one, and give the files inside.")
    if needs_seeking(format) and entry.open is None:
        if file.compression:
            raise FileFault(
                f"{format} cannot be read in a compressed tar. Decompress it to a plain .tar, or unpack it."
            )
        raise FileFault(f"{format} cannot be streamed from a web server. Download the archive.")
    require_reader(format)
    return Member(name, format, compression, entry.size, entry.chunks, entry.open)
