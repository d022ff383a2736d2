"""Encoding texts in runs: the stretches between some gaps, each of which may stand for one id.

With the gap 2 to 5 standing for id 1, "ab<s>cd" has the runs "ab" and "cd", and the ids of "ab", then 1, then of "cd".
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np

from tokenmill.core.errors import RecordError
from tokenmill.core.ragged import Array, Ragged, Texts, offsets_of
from tokenmill.tokenizers.base import AddedToken, Encode

NO_ID = -1

Span: TypeAlias = tuple[int, int, int]
"""A row, and the start and stop of some of its bytes."""

# What the `tokenizers` library strips beside a token: Unicode's White_Space.
_SPACE = rb"(?:[\t-\r ]|\xc2[\x85\xa0]|\xe1\x9a\x80|\xe2\x80[\x80-\x8a\xa8\xa9\xaf]|\xe2\x81\x9f|\xe3\x80\x80)"
_SPACES_AHEAD, _ONE_SPACE = re.compile(_SPACE + b"*"), re.compile(_SPACE + rb"\Z")
_WORD = re.compile(r"\w")
_LONGEST_CHARACTER = 4


class Gap(NamedTuple):
    """Some bytes of a row that are in no run, and the id that takes their place."""

    row: int
    start: int
    stop: int
    id: int = NO_ID


class TokenFinder:
    """Finds added tokens in text as the `tokenizers` library does: the leftmost first, and of those the longest."""

    def __init__(self, tokens: Iterable[AddedToken]) -> None:
        self._tokens = {token.content.encode(): token for token in tokens if token.content}
        spellings = sorted(self._tokens, key=len, reverse=True)
        self.pattern = re.compile(b"|".join(map(re.escape, spellings)) or b"(?!)")

    def gaps(self, texts: Texts, spans: Iterable[Span]) -> Iterator[Gap]:
        """The tokens that lie wholly inside one of these rising spans, with any whitespace that they strip."""
        data, offsets, done = texts.values.data, texts.offsets.tolist(), 0
        for row, first, last in spans:
            begin, end = offsets[row], offsets[row + 1]
            for found in self.pattern.finditer(data, begin + first, begin + last):
                token, (start, stop) = self._tokens[found[0]], found.span()
                if start < done or (token.single_word and _inside_word(data[begin:start], data[stop:end])):
                    continue
                while token.lstrip and (space := _ONE_SPACE.search(data, max(begin, done, start - 3), start)):
                    start = space.start()
                if token.rstrip and (spaces := _SPACES_AHEAD.match(data, stop, end)):
                    stop = spaces.end()
                done = stop
                yield Gap(row, start - begin, stop - begin, token.id)


def whole(texts: Texts) -> Iterator[Span]:
    return ((row, 0, length) for row, length in enumerate(texts.lengths.tolist()))


def first_character(data: memoryview) -> str:
    return str(data[:_LONGEST_CHARACTER], "utf-8", "ignore")[:1]


def last_character(data: memoryview) -> str:
    return str(data[-_LONGEST_CHARACTER:], "utf-8", "ignore")[-1:]


def _inside_word(before: memoryview, after: memoryview) -> bool:
    return bool(_WORD.search(last_character(before) + first_character(after)))


def encode_around(texts: Texts, gaps: Iterable[Gap] | Array, encode: Callable[[Texts, Array], Ragged]) -> Ragged:
    """Each text's ids. `encode` is given all the runs, and the number of the run with which each text starts."""
    table = gaps if isinstance(gaps, np.ndarray) else np.fromiter(chain.from_iterable(gaps), np.int64)
    rows, starts, stops, ids = table.reshape(-1, len(Gap._fields)).T
    if not len(rows):
        return encode(texts, np.arange(len(texts)))
    bounds = offsets_of(np.bincount(rows, minlength=len(texts)) + 1)
    after_gap = rows + np.arange(len(rows)) + 1
    begins, ends = np.empty((2, bounds[-1]), np.int64)
    begins[bounds[:-1]], begins[after_gap] = texts.offsets[:-1], texts.offsets[rows] + stops
    ends[bounds[1:] - 1], ends[after_gap - 1] = texts.offsets[1:], texts.offsets[rows] + starts
    with blaming(np.repeat(np.arange(len(texts)), np.diff(bounds))):
        encoded = encode(Texts.from_spans(texts.values, begins, ends - begins), bounds[:-1])
    tokens = ids != NO_ID
    values = np.insert(encoded.values, encoded.offsets[after_gap[tokens]], ids[tokens])
    return Ragged(values, encoded.offsets[bounds] + offsets_of(np.bincount(rows[tokens], minlength=len(texts))))


def encode_each_way(texts: Texts, ways: Array, encoders: Sequence[Encode]) -> Ragged:
    """Text i is encoded by `encoders[ways[i]]`."""
    used: list[int] = np.unique(ways).tolist() or [0]
    if len(used) == 1:
        return encoders[used[0]](texts)
    groups, encoded = [np.flatnonzero(ways == way) for way in used], []
    for way, rows in zip(used, groups, strict=True):
        with blaming(rows):
            encoded.append(encoders[way](texts.take(rows)))
    return Ragged.join(encoded).take(np.argsort(np.concatenate(groups)))


@contextmanager
def blaming(rows: Array) -> Iterator[None]:
    """An error in text i is reported as one in `rows[i]`."""
    try:
        yield
    except RecordError as error:
        raise RecordError(int(rows[error.row]), error.cause) from None
