"""Which parts a report takes its examples from. To quote a record it decompresses a whole part, so they are few."""

from collections.abc import Callable
from typing import TypeVar

from tokenmill.core.ragged import Array, Texts
from tokenmill.core.storage.columns import ArrayColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.memory import Recent
from tokenmill.core.storage.store import Store
from tokenmill.core.storage.texts import TextColumn
from tokenmill.engine.masks import first_reasons
from tokenmill.engine.part import Part

T = TypeVar("T")

FREELY_QUOTED = 8_000_000
"""A report quotes any part until those that it quotes have so many bytes of text."""
MOST_QUOTED = 24_000_000
"""Up to so many, it adds one that has an example which the others lack. After that each section may add one more."""
_HELD = 48_000_000


def _held(recent: Recent, key: str, size: int, make: Callable[[], T]) -> T:
    """A value that is larger than all the room is held alone, or each of a large part's samples would read it again."""
    value: T | None = recent.recall(key)
    return recent.remember(key, make(), min(size, _HELD)) if value is None else value


class PartReader:
    """Reads finished parts for all the operators of one report, and remembers what the next will ask for again."""

    def __init__(self) -> None:
        self._texts, self._numbers = Recent(_HELD), Recent(_HELD)
        self._quoted: dict[int, int] = {}
        self._may_add_one = True

    def start_section(self) -> None:
        self._may_add_one = True

    def may_quote(self, *parts: Part, is_needed: bool = False) -> bool:
        """Whether these parts' text may be read. It never may if that would mean reading their source again."""
        if not (new := [part for part in parts if id(part) not in self._quoted]):
            return True
        if not all(column.files for part in new for column in part.loaded.values()):
            return False
        spent = sum(self._quoted.values())
        if spent >= FREELY_QUOTED and not (is_needed and (spent < MOST_QUOTED or self._may_add_one)):
            return False
        self._may_add_one &= spent < MOST_QUOTED
        self._quoted |= {id(part): sum(column.size for column in part.loaded.values()) for part in new}
        return True

    def texts(self, column: TextColumn, store: Store) -> Texts:
        return _held(self._texts, column.digest, column.size, lambda: column.read(store))

    def arrays(self, file: File, store: Store) -> dict[str, Array]:
        return _held(self._numbers, file.digest, file.size, lambda: store.read_arrays(file))

    def array(self, column: ArrayColumn, store: Store) -> Array:
        return self.arrays(column.file, store)[column.name]

    def reasons(self, part: Part, store: Store) -> Array:
        """The `first_reasons` of all its masks."""
        return _held(
            self._numbers, str(id(part)), 2 * part.records, lambda: first_reasons(part.masks, part.records, store)
        )
