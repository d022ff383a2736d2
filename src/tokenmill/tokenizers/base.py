"""The one protocol behind every tokenizer of a dataset. It is private: a new kind is a module in this package."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tokenmill.errors import InputError
from tokenmill.ragged import Array, Ragged, Texts, copy_spans, offsets_of

Files: TypeAlias = dict[str, bytes]
"""A saved tokenizer: file name to content."""

Tally: TypeAlias = dict[str, Array]
"""What training needs to know about one part, in integer arrays."""


@dataclass(frozen=True)
class Template:
    """The ids that a model expects around one text (`head a tail`) or a pair (`head a middle b tail`).

    `second_segment` is the segment id of b and the tail; everything before them has 0.
    """

    head: tuple[int, ...] = ()
    middle: tuple[int, ...] = ()
    tail: tuple[int, ...] = ()
    second_segment: int = 1


class Tokenizer(ABC):
    """Safe to share between threads. Encoding adds no special id, and reads special tokens' spellings as text."""

    vocab_size: int
    eos_id: int
    bos_id: int | None = None
    pad_id: int | None = None
    unk_id: int | None = None
    engine: str
    """What does the encoding, for the report."""
    note: str | None = None
    """Anything that the report should say, such as why there is no form that other libraries load."""

    @abstractmethod
    def encode_texts(self, texts: Texts) -> Ragged:
        """Each text's ids, in `id_dtype(vocab_size)`. Raises RecordError for a text that cannot be encoded."""

    @abstractmethod
    def encode_words(self, words: Texts, first: Array) -> Ragged:
        """Each word's ids as they are in running text. `first` marks the words that have no space before them."""

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """One text's ids. Imports no numba, because readers of a dataset call it."""

    @abstractmethod
    def decode(self, ids: Iterable[int]) -> str:
        """The text of ids. Special tokens are spelt out. Imports no numba."""

    @abstractmethod
    def token_id(self, token: str) -> int | None:
        """The id of the vocabulary entry with this spelling."""

    @abstractmethod
    def template(self, pair: bool) -> Template:
        """What `special_tokens: true` adds."""

    def warm(self) -> None:
        """Load kernels and engines now, so that the first part does not wait for them."""
        self.encode_texts(Texts.of([""]))


def slices(texts: Texts, size: int) -> Iterator[Texts]:
    """Runs of whole texts of about `size` bytes, each text counting 16 more. There is always at least one run."""
    ends = texts.offsets + 16 * np.arange(len(texts) + 1)
    start = 0
    while True:
        stop = min(int(np.searchsorted(ends, ends[start] + size)), len(texts))
        yield texts.slice(start, stop)
        if (start := stop) == len(texts):
            return


def spaced(words: Texts, first: Array) -> Texts:
    """The words, with a space before each that is not marked in `first`."""
    gaps = np.logical_not(first).astype(np.int64)
    offsets = offsets_of(words.lengths + gaps)
    values = np.full(offsets[-1], ord(" "), np.uint8)
    copy_spans(words.values, words.offsets[:-1], words.lengths, values, offsets[:-1] + gaps)
    return Texts(values, offsets)


def checked_ids(ids: Iterable[int], vocab_size: int) -> list[int]:
    """Any sequence or array of ids as a list of Python's integers."""
    listed: list[int] = ids.tolist() if isinstance(ids, np.ndarray) else list(ids)
    if set(map(type, listed)) - {int}:
        try:
            listed = list(map(operator.index, listed))
        except TypeError:
            raise InputError("Ids must be a flat sequence of integers.") from None
    if listed and not 0 <= min(listed) <= max(listed) < vocab_size:
        wrong = min(listed) if min(listed) < 0 else max(listed)
        raise InputError(f"Id {wrong} is outside the vocabulary, whose ids run from 0 to {vocab_size - 1}.")
    return listed


def utf8(text: str, where: str = "The text") -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{where} has a lone surrogate, U+{ord(text[error.start]):04X}, at character {error.start}. Remove it."
        ) from None


def size_error(asked: int, fits: int) -> InputError:
    problem, bound = ("large", "less") if asked > fits else ("small", "more")
    return InputError(f"vocab_size {asked} is too {problem} for this corpus. Set vocab_size: {fits}, or {bound}.")


def code_points(texts: Texts) -> Array:
    return np.frombuffer(str(texts.values.data, "utf-8").encode("utf-32-le"), "<u4")
