"""What only finding and reading can see: the files and records that they passed over, and what they chose."""

from enum import StrEnum
from typing import NamedTuple


class Note(StrEnum):
    """A kind of note. Its value is stored with a part, so a new kind needs a new version of the load step."""

    SIDE_FILES = "side_files"
    SIDE_MEMBERS = "side_members"
    LINKED_MEMBERS = "linked_members"
    PARAGRAPHS = "paragraphs"


class Unusable(StrEnum):
    """The reasons for which a reader drops a record that is not bad, as the ledger names them."""

    HTTP_STATUS = "http_status"
    NOT_HTML = "not_html"
    CUT_SHORT = "cut_short"
    UNDECODABLE = "undecodable"
    GARBLED = "garbled"
    TOO_DEEP = "too_deep"
    TOO_LARGE = "too_large"


class Noted(NamedTuple):
    """A count that a reader adds to a note, where the file's name is unknown."""

    kind: Note
    amount: int


class FileNote(NamedTuple):
    """A count that one file adds to a note."""

    kind: Note
    file: str
    amount: int
