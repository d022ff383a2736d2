"""Finding where records start and end, with no parsing: lines, paragraphs and whole files."""

import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import compress, repeat
from typing import TypeAlias

import numpy as np

from tokenmill.core.ragged import Array
from tokenmill.sources.content import Overflow


@dataclass(frozen=True)
class Frames:
    """Some records' bytes, without line endings, and the line where each starts, counted from 0."""

    records: list[bytes]
    lines: Array

    @classmethod
    def one(cls, record: bytes, line: int) -> "Frames":
        return cls([record], np.array([line], np.int64))


Framer: TypeAlias = Callable[[Iterable[bytes], int], Iterator[Frames]]
"""Takes content and the largest size of a record. A larger record can come as a stand-in that is also too large."""

# Above this mean length, readlines and its memchr repay a second copy.
_LONG_LINE = 256


def _split(chunk: bytes) -> list[bytes]:
    if chunk.count(b"\n", 0, 16 * _LONG_LINE) > 16:
        return chunk.split(b"\n")
    lines = list(map(bytes.removesuffix, io.BytesIO(chunk), repeat(b"\n")))
    return [*lines, b""] if chunk[-1:] in b"\n" else lines


def every_line(chunks: Iterable[bytes], limit: int) -> Iterator[tuple[int, list[bytes]]]:
    """Runs of lines, blank ones included, each with the number of its first."""
    overflow, number = Overflow(limit), 0
    for chunk in chunks:
        lines = _split(chunk)
        rest = lines.pop()
        if lines:
            if (first := overflow.finish(lines[0])) is None:
                del lines[0]
                number += 1
            else:
                lines[0] = first
            if lines:
                yield number, lines
            number += len(lines)
        if stand_in := overflow.add(rest, number):
            yield number, [stand_in]
    if last := overflow.finish():
        yield number, [last]


def _filled(lines: list[bytes]) -> list[bool]:
    return list(map(bool, map(bytes.lstrip, lines)))


def lines(chunks: Iterable[bytes], limit: int) -> Iterator[Frames]:
    """Each line that is not blank."""
    for first, run in every_line(chunks, limit):
        if all(run) and not any(map(bytes.isspace, run)):
            yield Frames(run, np.arange(first, first + len(run)))
        elif any(run) and any(filled := _filled(run)):
            yield Frames(list(compress(run, filled)), first + np.flatnonzero(filled))


def paragraphs(chunks: Iterable[bytes], limit: int) -> Iterator[Frames]:
    """Each run of lines that are not blank."""
    overflow, open_at = Overflow(limit), 0
    for first, run in every_line(chunks, limit):
        edges = np.flatnonzero(np.diff([False, *_filled(run), False]))
        starts, stops = edges[::2].tolist(), edges[1::2].tolist()
        records = [b"\n".join(run[start:stop]) for start, stop in zip(starts, stops, strict=True)]
        numbers = first + edges[::2]
        if overflow.size:
            if starts[:1] == [0]:
                if stand_in := overflow.add(b"\n" + records.pop(0), open_at):
                    yield Frames.one(stand_in, open_at)
                numbers = numbers[1:]
                if stops[0] == len(run):
                    continue
            if record := overflow.finish():
                yield Frames.one(record, open_at)
        if records and stops[-1] == len(run):
            open_at = int(numbers[-1])
            if not overflow.add(records[-1], open_at):
                records, numbers = records[:-1], numbers[:-1]
        if records:
            yield Frames(records, numbers)
    if record := overflow.finish():
        yield Frames.one(record, open_at)


def whole(chunks: Iterable[bytes], limit: int) -> Iterator[Frames]:
    """All the content, as one record."""
    overflow = Overflow(limit)
    for chunk in chunks:
        if stand_in := overflow.add(chunk, 0):
            yield Frames.one(stand_in, 0)
            return
    yield Frames.one(overflow.finish() or b"", 0)
