"""The items of a JSON array of any size, found by counting brackets outside strings, a chunk at a time."""

from collections.abc import Generator, Iterable, Iterator
from itertools import chain

import numpy as np

from tokenmill.core.ragged import Array
from tokenmill.sources.content import Overflow
from tokenmill.sources.inputs import FileFault
from tokenmill.sources.readers.framing import Frames

_QUOTE, _COMMA, _NEWLINE, _END = b'",\n]'
_STEP = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_SPACE = b" \t\r\n"
_SCAN = 1 << 20
_REPAIR = "Repair the file, or set format: jsonl if each line is a record."


class Scanner:
    """The depth of brackets and the state of quotes, carried from chunk to chunk."""

    def __init__(self, marks: bytes = b'"[]{},\n') -> None:
        self._marks = bytes(byte in marks for byte in range(256))
        self.depth = 0
        self.in_string = self._escaped = False

    def scan(self, chunk: bytes) -> tuple[Array, Array, Array, Array]:
        """For each of its marks: its position, byte, depth after it, and whether it is quoted."""
        if self._escaped and chunk[:1] in (b"\\", b'"'):
            chunk = b"_" + chunk[1:]
        if b"\\" in chunk:
            chunk = chunk.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._escaped = chunk.endswith(b"\\")
        positions = np.flatnonzero(np.frombuffer(chunk.translate(self._marks), np.bool_))
        marks = np.frombuffer(chunk, np.uint8)[positions]
        quoted = np.logical_xor.accumulate(marks == _QUOTE) ^ self.in_string
        depths = self.depth + np.cumsum(_STEP[marks] * ~quoted, dtype=np.int64)
        if len(positions):
            self.depth, self.in_string = int(depths[-1]), bool(quoted[-1])
        return positions, marks, depths, quoted


def nests_deeper(record: bytes, limit: int) -> bool:
    if record.count(b"[") + record.count(b"{") <= limit:
        return False
    scanner = Scanner()
    return any(scanner.scan(record[at : at + _SCAN])[2].max(initial=0) > limit for at in range(0, len(record), _SCAN))


def items(chunks: Iterable[bytes], limit: int) -> Iterator[Frames]:
    """The items of the array that the content is. Content that starts otherwise is values with newlines between."""
    chunks, line = filter(None, chunks), 0
    for chunk in chunks:
        head = chunk.lstrip(_SPACE)
        line += chunk.count(b"\n", 0, len(chunk) - len(head))
        if head:
            is_array = head.startswith(b"[")
            content = chain([head[1:]], chunks) if is_array else chain([head], chunks, [b"\n"])
            yield from _Splitter(limit, line, is_array).split(content)
            return


class _Splitter:
    """The search for the ends of one file's items."""

    def __init__(self, limit: int, line: int, is_array: bool) -> None:
        self._is_array = is_array
        self._scanner, self._overflow = Scanner(), Overflow(limit)
        self._line = self._item_line = line
        self._closed = self._after_comma = False

    def split(self, chunks: Iterator[bytes]) -> Iterator[Frames]:
        for chunk in chunks:
            if not self._closed:
                chunk = yield from self._items_in(chunk)
            if rest := chunk.lstrip(_SPACE):
                line = self._line + chunk.count(b"\n", 0, len(chunk) - len(rest))
                raise FileFault(f"more follows the end of the JSON array. {_REPAIR}", line)
            self._line += chunk.count(b"\n")
        if not self._closed and (self._is_array or self._overflow.size):
            line = self._item_line if self._overflow.size else self._line
            raise FileFault(f"the JSON is cut short, or a bracket is never closed. {_REPAIR}", line)

    def _items_in(self, chunk: bytes) -> Generator[Frames, None, bytes]:
        """Yields the items that end in a chunk, and returns whatever follows the array's end."""
        positions, marks, depths, quoted = self._scanner.scan(chunk)
        newlines = positions[marks == _NEWLINE]
        stops = np.flatnonzero((depths < 0) | (quoted & (marks == _NEWLINE)))
        stop = int(stops[0]) if len(stops) else len(positions)
        self._closed = self._is_array and stop < len(positions) and marks[stop] == _END
        separates = (marks == (_COMMA if self._is_array else _NEWLINE)) & (depths == 0) & ~quoted
        ends = positions[:stop][separates[:stop]].tolist() + ([int(positions[stop])] if self._closed else [])

        records, starts, start = [], [], 0
        for end in ends:
            if self._overflow.size:
                if (record := self._overflow.finish(chunk[:end])) is not None:
                    yield Frames.one(record.rstrip(_SPACE), self._item_line)
            else:
                record = chunk[start:end].lstrip(_SPACE)
                # An item that is missing beside a comma stays, as broken JSON.
                if record or (self._is_array and (self._after_comma or chunk[end] == _COMMA)):
                    records.append(record.rstrip(_SPACE))
                    starts.append(end - len(record))
            start, self._after_comma = end + 1, True
        if records:
            yield Frames(records, self._line + np.searchsorted(newlines, starts))

        if stop < len(positions):
            self._line += int(np.searchsorted(newlines, positions[stop]))
            if self._closed:
                return chunk[start:]
            cause = "a string is not closed on its line" if quoted[stop] else "a bracket closes that was not opened"
            raise FileFault(f"not valid JSON: {cause}. {_REPAIR}", self._line)
        rest = chunk[start:]
        if not self._overflow.size:
            rest = rest.lstrip(_SPACE)
            self._item_line = self._line + int(np.searchsorted(newlines, len(chunk) - len(rest)))
        if rest and (stand_in := self._overflow.add(rest, self._item_line)):
            yield Frames.one(stand_in, self._item_line)
        self._line += len(newlines)
        return b""
