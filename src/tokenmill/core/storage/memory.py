"""What a task remembers between its steps: the text that it has just used, and the sources that it has open."""

from collections import OrderedDict
from threading import Lock
from typing import Any, TypeVar, cast

T = TypeVar("T")

_TEXTS = 3


class Recent:
    """The values that were used last, by their keys, while their sizes add up to no more than `most`.

    Threads may share it.
    """

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, Lock()
        self._values, self._size = OrderedDict[str, tuple[object, int]](), 0

    def recall(self, key: str) -> Any:
        """None if it is not remembered."""
        with self._lock:
            if key not in self._values:
                return None
            self._values.move_to_end(key)
            return self._values[key][0]

    def remember(self, key: str, value: T, size: int = 1) -> T:
        """The value, or the one that the key has already."""
        with self._lock:
            if key not in self._values:
                self._values[key] = value, size
                self._size += size
            value = cast(T, self._values[key][0])
            self._values.move_to_end(key)
            while self._size > self._most:
                _, (_, freed) = self._values.popitem(last=False)
                self._size -= freed
            return value


class Streams:
    """What the `threads` of one task share: the inputs that it is reading again, and those that it has `counted`."""

    def __init__(self, threads: int = 1) -> None:
        # An input that is still wanted has been followed by at most those just before it and those just after.
        self.threads, self.open = threads, Recent(2 * threads - 1)
        self.counted: dict[tuple[str, str], object] = {}


class Memory:
    """That of the work on one item: its last `texts`, and the last of the `parts` that it took from the `streams`.

    Without those it remembers nothing, as when it has been pickled.
    """

    def __init__(self, streams: Streams | None = None) -> None:
        self.streams = streams
        self.texts, self.parts = Recent(_TEXTS if streams else 0), Recent(1 if streams else 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return Memory, ()
