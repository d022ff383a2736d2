"""The one protocol behind every tokenizer of a dataset. It is private: a new kind is a module in this package."""

import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Array, Ragged, Texts, copy_spans, offsets_of

Files: TypeAlias = dict[str, bytes]
"""A saved tokenizer: file name to content."""

Tally: TypeAlias = dict[str, Array]
"""What training needs to know about one part, in integer arrays."""

Encode: TypeAlias = Callable[[Texts], Ragged]

OWN_ENGINE = "tokenmill"

# Places at which a long text may be cut. No whitespace ends with a byte from B0 on, or starts with E4 to ED, and the
# characters that start with E5 to E9 are all Chinese letters.
_AFTER_LETTER = rb"(?:(?<=[A-Za-z])|(?<=[\xe5-\xe9][\x80-\xbf]{2}))"
_WIDE_STOP = "|".join("。，、").encode()
BEFORE_SPACE = re.compile(rb"(?<=[!-~\xb0-\xbf])[ \t\r\n]|(?<=[\xe4-\xed][\x80-\xbf]{2})[ \t\r\n]")
BEFORE_BLANK = re.compile(b"(?= )(?:" + BEFORE_SPACE.pattern + b")")
_BEFORE_SIGN = _AFTER_LETTER + rb'(?:[.,;:+/"]|' + _WIDE_STOP + b")"
AFTER_WORD = re.compile(BEFORE_SPACE.pattern + b"|" + _BEFORE_SIGN)
BEFORE_BLANK_OR_SIGN = re.compile(BEFORE_BLANK.pattern + b"|" + _BEFORE_SIGN)
ANYWHERE = re.compile(rb"[^\x80-\xbf]")


@dataclass(frozen=True)
class AddedToken:
    """A token that is found in text by its spelling, before the rest is encoded. The flags are `tokenizers`' own."""

    content: str
    id: int
    special: bool = True
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False
    normalized: bool = False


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
    """A dataset's tokenizer, which threads may share. It adds no special id, and reads special tokens as text."""

    kind: str
    """What sort of tokenizer it is, for the report."""
    vocab_size: int
    eos_id: int
    bos_id: int | None = None
    pad_id: int | None = None
    unk_id: int | None = None
    note: str | None = None
    """Anything that the report should say, such as why there is no form that other libraries load."""
    template_is_usual: bool = False
    """Whether transformers adds the tokens of its `template` to every text."""
    cuts: re.Pattern[bytes] | None = AFTER_WORD
    """Where a long text might be cut. None if any cut could change ids that are far from it."""

    @property
    @abstractmethod
    def specials(self) -> Sequence[AddedToken]:
        """The special tokens, which a recipe's own text may spell."""

    @property
    def engine(self) -> str:
        """What does the encoding, for the report."""
        return OWN_ENGINE

    @property
    def slow_because(self) -> str | None:
        """Why a library does the encoding, where a faster engine takes other tokenizers."""
        return None

    @property
    def keeps_characters(self) -> bool:
        """True if it is known to delete none."""
        return False

    @property
    def changes_edges(self) -> bool:
        """Whether it may put a space before a text or trim one off, so that a text's ids depend on what it follows."""
        return False

    @property
    def space_after_special(self) -> bool:
        """Whether it puts that space after a special token too."""
        return True

    @property
    def space_ids(self) -> Sequence[int]:
        """The tokens that are only the space before a word."""
        return [] if (found := self.token_id(" ")) is None else [found]

    @property
    def keeps_newlines(self) -> bool:
        with suppress(InputError):  # one that refuses a character loses none
            return "\n" in self.decode(self.encode("a\na"))
        return True

    def encode_bare(self, texts: Texts) -> Ragged:
        """Like `encode_texts`, but with no space put before a text."""
        return self.encode_texts(texts)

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

    def spellings(self) -> list[bytes]:
        """The bytes that each id adds to a text when it follows another. Imports no numba."""
        before = self.decode([0])
        return [self.decode([0, number]).removeprefix(before).encode() for number in range(self.vocab_size)]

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


def wide_characters(data: Array) -> Array:
    """The code points of the characters that are not ASCII."""
    whole = len(data) - len(data) % 8
    words = data[:whole].view(np.uint64)  # most text is mostly ASCII, which is ruled out eight bytes at a time
    data = np.concatenate([words[words & np.uint64(0x8080808080808080) != 0].view(np.uint8), data[whole:]])
    return np.frombuffer(str(data[data >= 0x80].data, "utf-8").encode("utf-32-le"), "<u4")
