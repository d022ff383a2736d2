"""The rows of delimited text. A row with a broken quote costs its own first line, and no other."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tokenmill.sources.readers.batch import SKIP


class Row(NamedTuple):
    """One row of a table, and the line where it starts."""

    line: int
    cells: list[str]
    fault: str | None = None


def unquoted_rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    for number, line in enumerate(lines):
        yield Row(number, line.split(delimiter))


def quoted_rows(lines: Iterable[str], delimiter: str, limit: int, spaced: bool) -> Iterator[Row]:
    # The csv module's limit is one for the process. `_Feed` enforces ours.
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    feed = _Feed(iter(lines), limit)
    reader = csv.reader(feed, delimiter=delimiter, strict=True, skipinitialspace=spaced)
    number = 0
    for line in feed.first_lines():
        if not spaced and '"' not in line and "\r" not in line:
            yield Row(number, line.split(delimiter))
            number += 1
            continue
        feed.begin(line)
        try:
            cells = next(reader)
        except csv.Error as error:
            yield Row(number, [line], _complaint(error, feed.size > limit, limit))
            feed.put_back()
            number += 1
        else:
            yield Row(number, cells)
            number += len(feed.taken)


def _complaint(error: csv.Error, too_large: bool, limit: int) -> str:
    if too_large:
        return f"a quote is not closed within {limit:,} bytes. Close it, raise clean.max_record_size, {SKIP}"
    if "new-line" in str(error):
        return "a carriage return is outside quotes. Save the file with LF or CRLF line endings."
    return f'a quoted cell is not closed, or goes on after its quote. Write a quote inside a cell as "", {SKIP}'


class _Feed:
    """The lines of one row, for csv.reader. All but the first can be taken back."""

    def __init__(self, lines: Iterator[str], limit: int) -> None:
        self._lines, self._limit = lines, limit
        self._returned: deque[str] = deque()
        self.taken: list[str] = []
        self.size = 0

    def first_lines(self) -> Iterator[str]:
        for line in self._lines:
            yield line
            while self._returned:
                yield self._returned.popleft()

    def begin(self, line: str) -> None:
        self._returned.appendleft(line)
        self.taken, self.size = [], 0

    def put_back(self) -> None:
        self._returned.extendleft(reversed(self.taken[1:]))

    def __iter__(self) -> "_Feed":
        return self

    def __next__(self) -> str:
        if self.size > self._limit:
            raise StopIteration
        line = self._returned.popleft() if self._returned else next(self._lines)
        self.taken.append(line)
        self.size += len(line) + 1
        return line + "\n"
