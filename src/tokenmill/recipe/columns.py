"""What the columns of some records hold, as far as a sample shows. `init` tells a file's shape from this."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any

from tokenmill.core.settings import SourceColumn, as_list
from tokenmill.fields.chat.messages import ASSISTANT, USER, parsed, usual_role
from tokenmill.sources.readers.paths import ABSENT, find, paths_in

_MOST_COLUMNS = 1000
_MOST_LABELS = 100
_WORDS = re.compile(r"[^\W\d_]\S*\s+\S*[^\W\d_]|[^\W\0-\u052f]{2}")
"""Two words, or two letters of a script that may do without spaces. An id, a URL or a date has neither."""
_IN_A_LIST = re.compile(r"\.0(\.|$)")


class Holds(Enum):
    """What most of a column's values are."""

    TEXT = auto()
    DIALOGUE = auto()
    """Messages that end with an answer to a user."""
    UNFINISHED = auto()
    """The same, but a user has the last word."""
    REQUEST = auto()
    """Messages without the assistant."""
    REPLY = auto()
    """Messages without a user."""
    OTHER = auto()


def mostly(flags: Iterable[object]) -> bool:
    counts = Counter(map(bool, flags))
    return counts[True] > counts[False]


@dataclass(frozen=True)
class Column:
    """`values` has one for each record, and None where a record has none."""

    path: SourceColumn
    values: Sequence[Any]

    @property
    def name(self) -> str:
        return str(self.path).strip().lower()

    @property
    def last_step(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def is_in_list(self) -> bool:
        """Whether it is only the first of several items."""
        return _IN_A_LIST.search(self.name) is not None

    @cached_property
    def filled(self) -> list[Any]:
        return [value for value in self.values if value not in (None, "", [], {})]

    @cached_property
    def holds(self) -> Holds:
        return next((kind for kind, _ in Counter(map(_kind_of, self.filled)).most_common(1)), Holds.OTHER)

    @property
    def is_spelt(self) -> bool:
        """Whether it has messages as their JSON, as a table does."""
        return self.holds is not Holds.TEXT and mostly(isinstance(value, str) for value in self.filled)

    @property
    def most_answers(self) -> int:
        """The most messages of the assistant's that one of its values has."""
        return max((_roles_in(value).count(ASSISTANT) for value in self.filled), default=0)

    @cached_property
    def repeats(self) -> bool:
        """Whether it has only a few distinct values, as labels do."""
        return len(set(map(str, self.filled))) <= min(_MOST_LABELS, len(self.filled) // 3)

    @cached_property
    def is_prose(self) -> bool:
        """A list of strings counts, since a text field joins them."""
        texts = (as_list(value)[0] for value in self.filled)
        is_words = mostly(isinstance(text, str) and _WORDS.search(text[:1000]) for text in texts)
        is_label = self.repeats and mostly(len(str(value)) < 40 for value in self.filled)
        return is_words and not is_label and self.holds in (Holds.TEXT, Holds.OTHER)


def columns_of(records: Sequence[Any]) -> list[Column]:
    """Of any of the records, with the paths into their objects and lists. A bare string is the column `text`."""
    records = [{"text": record} if isinstance(record, str) else record for record in records]
    records = [list(one.values()) if isinstance(one, dict) and 0 in one else one for one in records]  # no header
    paths = list(dict.fromkeys(path for record in records for path in paths_in(record)))[:_MOST_COLUMNS]
    found = ((path, (find(record, path) for record in records)) for path in paths)
    return [Column(path, [None if value is ABSENT else value for value in values]) for path, values in found]


def _roles_in(value: Any) -> list[str | None]:
    """Empty unless it holds messages. An unknown role is None."""
    listed = as_list(parsed(value))
    if not all(isinstance(one, dict) and one.keys() & {"role", "from"} for one in listed):
        return []
    return [usual_role(one.get("role") or one.get("from")) for one in listed]


def _kind_of(value: Any) -> Holds:
    if not (roles := _roles_in(value)):
        return Holds.TEXT if isinstance(value, str) else Holds.OTHER
    if not any(roles):
        return Holds.OTHER
    if ASSISTANT not in roles:
        return Holds.REQUEST
    if roles[0] == ASSISTANT and USER not in roles:
        return Holds.REPLY
    return Holds.UNFINISHED if roles[-1] == USER else Holds.DIALOGUE
