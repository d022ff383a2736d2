"""Columns by path. `answers.text.0` is item 0 of the key `text` in the key `answers`. A key that holds a dot wins."""

from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from msgspec import UNSET

ABSENT = UNSET
WHOLE = "\0"
"""Stands for a column that holds the whole record. It is wanted as any value, and not required."""
_MOST_LISTED = 1000


@lru_cache(maxsize=1024)
def splits_of(path: str) -> tuple[tuple[str, str | None], ...]:
    """Each first key that a path may have, with the rest, the longest key first."""
    dots = [at for at, character in enumerate(path) if character == "."]
    return (path, None), *((path[:at], path[at + 1 :]) for at in reversed(dots))


def index_in(step: str) -> int | None:
    """The position in a list that a step of a path spells."""
    return int(step) if step.isascii() and step.isdecimal() and len(step) < 10 else None


def find(value: object, path: str | int | None) -> object:
    """The value at a path or a position, or ABSENT."""
    if path is None or path == WHOLE:
        return value
    if isinstance(value, list):
        step, rest = splits_of(str(path))[-1]
        index = index_in(step)
        return ABSENT if index is None or index >= len(value) else find(value[index], rest)
    if isinstance(value, dict) and isinstance(path, str):
        for key, rest in splits_of(path):
            if key in value and (found := find(value[key], rest)) is not ABSENT:
                return found
    return ABSENT


def paths_in(record: object) -> list[str | int]:
    """A record's keys or positions, then the paths below them, level by level. An inner list shows its first item."""
    return list(islice(_paths_in(record), _MOST_LISTED))


def _paths_in(record: object) -> Iterator[str | int]:
    waiting = deque(
        record.items() if isinstance(record, dict) else enumerate(record if isinstance(record, list) else ())
    )
    while waiting:
        path, value = waiting.popleft()
        yield path
        if isinstance(value, dict):
            waiting.extend((f"{path}.{key}", item) for key, item in value.items())
        elif isinstance(value, list) and value:
            waiting.append((f"{path}.0", value[0]))
