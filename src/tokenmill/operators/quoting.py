"""Which parts a report takes its examples from. To quote a record it decompresses a whole part, so they are few."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from tokenmill.core.ragged import Array, Texts
from tokenmill.core.storage.columns import ArrayColumn, TextColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine.masks import first_reasons
from tokenmill.engine.part import Part

T = TypeVar("T")

FREELY_QUOTED = 8_000_000
"""A report quotes any part until those that it quotes have so many bytes of text."""
MOST_QUOTED = 24_000_000
"""Up to so many, it adds one that has an example which the others lack. After that each section may add one more."""
_HELD = 48_000_000


class _Recent:
    """The values that were used last, up to _HELD bytes."""

    def __init__(self) -> None:
        self._values, self._size = OrderedDict[Hashable, tuple[Any, int]](), 0

    def get(self, key: Hashable, size: int, make: Callable[[], T]) -> T:
        if key not in self._values:
            self._size += size
            while self._values and self._size > _HELD:
                self._size -= self._values.popitem(last=False)[1][1]
            self._values[key] = make(), size
        self._values.move_to_end(key)
        value: T = self._values[key][0]
        return value


class PartReader:
    """Reads finished parts for all the operators of one report, and remembers what the next will ask for again."""

    def __init__(self) -> None:
        self._texts, self._numbers = _Recent(), _Recent()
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
        return self._texts.get(column.digest, column.size, lambda: column.read(store))

    def arrays(self, file: File, store: Store) -> dict[str, Array]:
        return self._numbers.get(file.digest, file.size, lambda: store.read_arrays(file))

    def array(self, column: ArrayColumn, store: Store) -> Array:
        return self.arrays(column.file, store)[column.name]

    def reasons(self, part: Part, store: Store) -> Array:
        """The `first_reasons` of all its masks."""
        return self._numbers.get(id(part), 2 * part.records, lambda: first_reasons(part.masks, part.records, store))
