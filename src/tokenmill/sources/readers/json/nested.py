"""The records inside JSON documents of any size, at a source's `records:` path, such as `data.*.paragraphs.*`.

A `*` is every item of a list, or every value of an object. Only the containers on the path are walked in Python.
All else is passed over by the depth of its brackets, and only a key or a record is ever held.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec
import numpy as np

from tokenmill.sources.content import Overflow, content_of
from tokenmill.sources.inputs import FileFault, Readable, Reading
from tokenmill.sources.readers.batch import Batch
from tokenmill.sources.readers.framing import Frames
from tokenmill.sources.readers.json.arrays import Scanner
from tokenmill.sources.readers.json.records import decode
from tokenmill.sources.readers.paths import splits_of

_QUOTE, _NEWLINE, _COLON, _COMMA = b'"\n:,'
_CLOSING = {ord("{"): ord("}"), ord("["): ord("]")}
_SPACE = b" \t\r\n"
_PATHS_SHOWN = 30
_REPAIR = "Repair the file, or download it again."


def read(readable: Readable, reading: Reading) -> Iterator[Batch]:
    assert reading.records is not None
    walk = _Walk(reading.records, reading.max_record_size)
    return decode(walk.records(content_of(readable, reading, needs_lf=False)), reading)


@dataclass
class _Container:
    """An open object or list on the path, which is `shown` so far and has the steps `rest` still to take.

    Its current member has a `key`, unless that is still being read. If the member is `on_path`, `below` is left of it.
    """

    closing: int
    shown: str
    rest: str
    key: str | None = None
    count: int = 0
    on_path: bool = False
    below: str | None = None

    @property
    def is_list(self) -> bool:
        return self.closing == ord("]")

    @property
    def in_record(self) -> bool:
        return self.on_path and self.below is None

    @property
    def member(self) -> str:
        return f"{self.shown}.{'*' if self.is_list else self.key}".removeprefix(".")

    def begin(self, key: str | None) -> None:
        self.key, self.on_path, self.below = key, False, None
        for step, rest in splits_of(self.rest) if key is not None else ():
            if step in (key, "*"):
                self.on_path, self.below = True, rest
                return


@dataclass
class _Found:
    """The records that end in one chunk."""

    records: list[bytes] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)


class _Walk:
    """One pass over a file. `_held` has the text since the last mark that counted, if that is a key or a record."""

    def __init__(self, path: str, limit: int) -> None:
        self._path, self._levels = path, path.count(".") + 1
        self._scanner, self._held = Scanner(b'"[]{},:\n'), Overflow(limit)
        self._open: list[_Container] = []
        self._line = self._held_line = 0
        self._matched = False
        self._seen: dict[str, None] = {}

    def records(self, chunks: Iterable[bytes]) -> Iterator[Frames]:
        is_empty = True
        for chunk in filter(None, chunks):
            found, is_empty = _Found(), is_empty and chunk.isspace()
            self._scan(chunk, found)
            if found.records:
                yield Frames(found.records, np.array(found.lines, np.int64))
        if self._scanner.depth or self._scanner.in_string:
            raise FileFault(f"the JSON is cut short, or a bracket is never closed. {_REPAIR}", self._line)
        if not (self._matched or is_empty):
            seen = ", ".join(repr(path)[:60] for path in list(self._seen)[:_PATHS_SHOWN]) or "none"
            raise FileFault(
                f"records: {self._path} matches nothing; the paths that it passed are {seen}. "
                "Correct it for this source, with * for the items of a list."
            )

    def _scan(self, chunk: bytes, found: _Found) -> None:
        positions, marks, depths, quoted = self._scanner.scan(chunk)
        is_newline = marks == _NEWLINE
        lines = self._line + np.cumsum(is_newline) - is_newline
        # An opening bracket belongs to the container around it, and a closing one to its own.
        levels = depths - np.isin(marks, list(_CLOSING)) + np.isin(marks, list(_CLOSING.values()))
        counts = ~quoted & ~is_newline & (marks != _QUOTE) & (levels <= self._levels) | (quoted & is_newline)
        start, line = 0, self._line
        for at, mark, level, at_line in zip(
            *(array[counts].tolist() for array in (positions, marks, levels, lines)), strict=True
        ):
            if mark == _NEWLINE:
                raise FileFault(f"not valid JSON: a string is not closed on its line. {_REPAIR}", at_line)
            if level != len(self._open) or (mark in _CLOSING and not self._enters()):
                continue
            self._hold(chunk[start:at], line, found)
            self._take(mark, at_line, found)
            start, line = at + 1, at_line
        self._hold(chunk[start:], line, found)
        self._line += int(is_newline.sum())

    def _enters(self) -> bool:
        return not self._open or self._open[-1].below is not None

    def _hold(self, text: bytes, line: int, found: _Found) -> None:
        if not self._open:
            if text.strip(_SPACE):
                raise FileFault(
                    f"not valid JSON: this is outside any object or list. {_REPAIR}", self._line_of(text, line)
                )
        elif self._open[-1].in_record or self._open[-1].key is None:
            if not self._held.size:
                self._held_line, text = self._line_of(text, line), text.lstrip(_SPACE)
            if text and (stand_in := self._held.add(text, self._held_line)) and self._open[-1].in_record:
                self._give(stand_in, found)

    @staticmethod
    def _line_of(text: bytes, line: int) -> int:
        return line + text.count(b"\n", 0, len(text) - len(text.lstrip(_SPACE)))

    def _give(self, record: bytes, found: _Found) -> None:
        found.records.append(record.rstrip(_SPACE))
        found.lines.append(self._held_line)

    def _take(self, mark: int, line: int, found: _Found) -> None:
        text, outer = self._held.finish(), self._open[-1] if self._open else None
        if mark in _CLOSING:
            inner = _Container(_CLOSING[mark], outer.member if outer else "", str(outer.below) if outer else self._path)
            self._open.append(inner)
            self._next_member(inner)
        elif outer is None or mark not in (_COLON, _COMMA, outer.closing):
            raise FileFault(f"not valid JSON: {chr(mark)} is out of place. {_REPAIR}", line)
        elif mark == _COLON:
            if outer.key is not None:
                raise FileFault(f"not valid JSON: a comma is missing before this key. {_REPAIR}", line)
            self._begin(outer, _key_of(text, line))
        else:
            is_empty = text == b"" and mark != _COMMA and not outer.count and (outer.is_list or outer.key is None)
            if outer.key is None and not is_empty:
                raise FileFault(f"not valid JSON: a key and its colon are missing. {_REPAIR}", line)
            # A list without items is a part of a corpus that has no records, and no mistake in the path.
            self._matched |= outer.in_record or (is_empty and outer.on_path)
            if outer.in_record and text is not None and not is_empty:
                self._give(text, found)
            outer.count += 1
            if mark == _COMMA:
                self._next_member(outer)
            else:
                self._open.pop()

    def _next_member(self, container: _Container) -> None:
        self._begin(container, str(container.count) if container.is_list else None)

    def _begin(self, container: _Container, key: str | None) -> None:
        container.begin(key)
        if key is not None and not self._matched and len(self._seen) < _PATHS_SHOWN:
            self._seen[container.member] = None


def _key_of(text: bytes | None, line: int) -> str:
    try:
        return msgspec.json.decode(text or b"", type=str)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise FileFault(f"not valid JSON: a key is not a string in double quotes. {_REPAIR}", line) from None
