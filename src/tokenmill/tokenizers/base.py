"""The one protocol behind every tokenizer of a dataset. It is private: a new kind is a module in this package."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from tokenmill.ragged import Array, Ragged, Texts

Files: TypeAlias = dict[str, bytes]
"""A saved tokenizer: file name to content."""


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
