"""Chunks of bytes, looked into or read as a file."""

import io
from collections.abc import Iterable, Iterator
from itertools import chain


def peek(chunks: Iterable[bytes], size: int) -> tuple[bytes, Iterator[bytes]]:
    """The first bytes, and all the chunks again."""
    chunks, taken, head = iter(chunks), [], b""
    for chunk in chunks:
        taken.append(chunk)
        head += chunk[: size - len(head)]
        if len(head) == size:
            break
    return head, chain(taken, chunks)


class ChunkStream(io.RawIOBase):
    """A file that can only go forward, for libraries that read one.

    They take the end of the bytes for the end of the data, so `last` has what the last read gave, and `ran_out` says
    whether any read got less than it asked for.
    """

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._left = memoryview(b"")
        self._position = 0
        self.last = b""
        self.ran_out = False

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def read(self, size: int = -1, /) -> bytes:
        self.last = b"".join(self._take(size))
        return self.last

    def seek(self, position: int, whence: int = io.SEEK_SET, /) -> int:
        if whence != io.SEEK_SET or position < self._position:
            raise ValueError("the data points backwards")
        for _ in self._take(position - self._position):
            pass
        return self._position

    def rest(self) -> Iterator[bytes]:
        return chain([bytes(self._left)], self._chunks)

    def _take(self, size: int) -> Iterator[memoryview]:
        if size < 0:
            raise ValueError("the data states a negative size")
        while size:
            if not self._left:
                if (chunk := next(self._chunks, None)) is None:
                    self.ran_out = True
                    return
                self._left = memoryview(chunk)
            view, self._left = self._left[:size], self._left[size:]
            self._position += len(view)
            size -= len(view)
            yield view
