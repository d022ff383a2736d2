"""What each kind of archive gives."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import IO, NamedTuple

from tokenmill.core.errors import InputError
from tokenmill.sources.inputs import InputFile


class Entry(NamedTuple):
    """A file or a link in an archive. `chunks` and `open` are as a Member's."""

    name: str
    size: int
    is_link: bool
    chunks: Iterator[bytes]
    open: Callable[[], AbstractContextManager[IO[bytes]]] | None


def damaged(file: InputFile, cause: object) -> InputError:
    """The fault is the archive's, whichever member was being read."""
    return InputError(
        f"{file.name}: not a valid {file.format} archive, or one that is damaged or cut short ({cause}). "
        "Copy or download the file again."
    )
