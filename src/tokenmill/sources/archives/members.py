"""Which of an archive's members are read, and in which format. The rules are those of a folder."""

import posixpath
from collections import Counter
from collections.abc import Iterator
from functools import partial

from tokenmill.sources.archives import tar, zip
from tokenmill.sources.archives.entry import Entry
from tokenmill.sources.fetching import UNCHECKED
from tokenmill.sources.held_out import several_splits
from tokenmill.sources.inputs import FileFault, InputFile, Member, Reading
from tokenmill.sources.naming import is_side_file, kind_of, needs_seeking, require_reader
from tokenmill.sources.notes import Note, Noted
from tokenmill.sources.readers import READERS
from tokenmill.sources.signatures import HEAD
from tokenmill.sources.streams import peek

_ENTRIES = {"tar": tar.entries, "zip": zip.entries}
_NAMES = {"tar": tar.names, "zip": zip.names}


def name_in(archive: InputFile, member: str) -> str:
    """What traces and messages call a member."""
    return f"{archive.name}/{member}"


def members_of(file: InputFile, reading: Reading) -> Iterator[Member | Noted]:
    """The members to read, and notes on the others. Of those with one name the last is read, as unpacking leaves it."""
    # To know that a name does not come again takes a pass of its own, which a preview cannot wait for.
    is_sampled = file.fingerprint == UNCHECKED
    left = Counter[str]() if is_sampled else Counter(map(_normal, _NAMES[file.format](file)))
    if reading.refuses_splits:
        _refuse_several_splits(list(left), reading)
    has_data = False
    for entry in _ENTRIES[file.format](file):
        if _is_hidden(name := _normal(entry.name)):
            continue
        if entry.is_link:
            yield Noted(Note.LINKED_MEMBERS, 1)
            continue
        left[name] -= 1
        if left[name] > 0:  # as `tar --update` leaves an old version
            continue
        head, chunks = peek(entry.chunks, HEAD)
        if is_side_file(name, entry.size, reading.format, partial(bytes, head)):
            yield Noted(Note.SIDE_MEMBERS, 1)
            continue
        has_data = True
        try:
            member = _member(name, entry._replace(chunks=chunks), file, reading)
        except FileFault as fault:
            raise fault.within(name_in(file, name)) from None
        yield member
    if not has_data:
        raise FileFault(
            "this archive holds no file to read; hidden files, side files and links are passed over. "
            "Check the source's path, or unpack the archive and name the files."
        )


def _normal(name: str) -> str:
    return posixpath.normpath(name).lstrip("/")


def _is_hidden(name: str) -> bool:
    return any(level.startswith(".") and level != ".." for level in name.split("/"))


def _refuse_several_splits(names: list[str], reading: Reading) -> None:
    data = [name for name in names if not (_is_hidden(name) or is_side_file(name, 1, reading.format, bytes))]
    if cause := several_splits(data, reading.format):
        raise FileFault(
            f"this archive's {cause}. Unpack it, and give each split a source of its own, with split: set to its name. "
            "To train on them all, set split: train for this source."
        )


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
