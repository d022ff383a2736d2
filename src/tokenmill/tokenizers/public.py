"""`ByteBPE` and `CharacterTokenizer`: tokenizers without a recipe or an end token, saved as one small JSON file."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Array, Texts
from tokenmill.tokenizers.base import checked_ids, utf8
from tokenmill.tokenizers.bpe.merges import Merges
from tokenmill.tokenizers.bpe.splits import STAGES

_BATCH = 1 << 23


class _Saved:
    def to_dict(self) -> dict[str, Any]:
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `to_dict()` as JSON."""
        Path(path).write_text(json.dumps(self.to_dict()) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote. A file of another kind is refused."""
        try:
            tokenizer = tokenizer_from_dict(json.loads(Path(path).read_bytes()))
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}: not a saved tokenizer: {error}") from None
        if not isinstance(tokenizer, cls):
            raise InputError(f"{path}: holds a {type(tokenizer).__name__}, not a {cls.__name__}. Load it as that.")
        return tokenizer


class ByteBPE(_Saved):
    """Byte pair encoding within runs of whitespace and of other characters. Merge k makes id 256 + k."""

    def __init__(self, merges: Iterable[Sequence[int]] = ()) -> None:
        self._merges = Merges(merges, "whitespace")

    @classmethod
    def train(cls, documents: Iterable[str], num_merges: int = 32) -> Self:
        """Learn merges: the commonest pair first, the smallest ids on a tie, and fewer if no pair is left."""
        if not isinstance(num_merges, int | np.integer) or num_merges < 0:
            raise InputError(f"num_merges is {num_merges!r}. It must be an integer, 0 or more.")
        from tokenmill.tokenizers.bpe.kernels.count import PretokenCounter
        from tokenmill.tokenizers.bpe.kernels.train import learn_merges

        counter = PretokenCounter()
        for texts in _batches(documents):
            counter.add_texts(texts, STAGES["whitespace"])
        counted = counter.result()
        del counter
        return cls(learn_merges(*counted, int(num_merges)).tolist())

    @property
    def merges(self) -> list[tuple[int, int]]:
        return list(self._merges.pairs)

    @cached_property
    def vocab(self) -> dict[int, bytes]:
        return dict(enumerate(self._merges.spellings))

    @staticmethod
    def pieces(text: str) -> list[bytes]:
        """The runs inside which merges apply, in UTF-8."""
        utf8(text)
        return [pretoken.encode() for pretoken in re.findall(r"\s+|\S+", text)]

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self._integers.take(self._merges.encoder.encode(utf8(text))).tolist()
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        """Bytes that are not UTF-8 become U+FFFD."""
        spellings = self._merges.spellings
        return b"".join(map(spellings.__getitem__, checked_ids(ids, len(spellings)))).decode(errors="replace")

    def to_dict(self) -> dict[str, Any]:
        return {"kind": "bpe", "merges": [list(pair) for pair in self._merges.pairs]}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.merges,)  # a copy for another process leaves the caches behind

    @cached_property
    def _integers(self) -> Array:
        """One object for each id: sharing them is faster than making one for each token."""
        return np.arange(256 + len(self._merges.pairs)).astype(object)


class CharacterTokenizer(_Saved):
    """One id for each character, in the order given. Any other character is an error."""

    def __init__(self, characters: Iterable[str]) -> None:
        self.characters = list(characters)
        self.mapping: dict[str, int] = {}
        for character in self.characters:
            if not isinstance(character, str) or len(character) != 1:
                raise InputError(f"{character!r} is not one character. List single characters.")
            if character in self.mapping:
                raise InputError(f"{character!r} is listed twice. List each character once.")
            self.mapping[character] = len(self.mapping)
        utf8("".join(self.characters), "The list of characters")
        self.vocab = dict(enumerate(self.characters))

    @classmethod
    def train(cls, documents: Iterable[str]) -> Self:
        """The documents' distinct characters, in code-point order."""
        seen: set[str] = set()
        for texts in _batches(documents):
            seen.update(str(texts.values.data, "utf-8"))
        return cls(sorted(seen))

    def encode(self, text: str) -> list[int]:
        try:
            return list(map(self.mapping.__getitem__, text))
        except KeyError as error:
            raise InputError(unknown_character(error.args[0])) from None

    def decode(self, ids: Iterable[int]) -> str:
        return "".join(map(self.vocab.__getitem__, checked_ids(ids, len(self.vocab))))

    def to_dict(self) -> dict[str, Any]:
        return {"kind": "char", "characters": list(self.characters)}


def tokenizer_from_dict(data: Mapping[str, Any]) -> ByteBPE | CharacterTokenizer:
    """The tokenizer whose `to_dict()` this is."""
    kind = data.get("kind") if isinstance(data, Mapping) else None
    if kind not in ("bpe", "char"):
        raise InputError(f"The tokenizer's kind is {kind!r}. It must be 'bpe' or 'char'.")
    key = "merges" if kind == "bpe" else "characters"
    if not isinstance(data.get(key), list | tuple):
        raise InputError(f"A tokenizer of kind {kind!r} needs a list under {key!r}.")
    return ByteBPE(data[key]) if kind == "bpe" else CharacterTokenizer(data[key])


def unknown_character(character: str) -> str:
    return (
        f"the tokenizer lacks the character {character!r} (U+{ord(character):04X}). "
        "Remove it, or use a tokenizer trained on text that has it."
    )


def _batches(documents: Iterable[str]) -> Iterator[Texts]:
    """One string is one document."""
    batch, size = [], 0
    for number, document in enumerate([documents] if isinstance(documents, str) else documents):
        if not isinstance(document, str):
            raise InputError(f"Document {number} is of type {type(document).__name__}. Give strings.")
        batch.append(utf8(document, f"Document {number}"))
        if (size := size + len(document) + 64) > _BATCH:
            yield Texts.from_bytes(batch)
            batch, size = [], 0
    yield Texts.from_bytes(batch)
