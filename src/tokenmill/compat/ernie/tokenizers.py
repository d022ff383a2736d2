"""The tokenizers that take their ids from a vocabulary file.

Text is cleaned by one table look-up for each character, and everything after that is remembered for each word.
The rules follow Python's Unicode tables, as the original's do. The `tokenizers` library has its own, and
lower-cases a final sigma differently, so it cannot stand in.
"""

import os
import re
import string
import unicodedata
from collections.abc import Iterable, Mapping
from functools import reduce
from itertools import chain
from operator import iadd
from typing import Any

from tokenmill.compat.ernie.memo import Memo
from tokenmill.compat.ernie.registry import RegisterSet
from tokenmill.compat.ernie.vocabulary import Vocabulary
from tokenmill.core.errors import InputError

_HAN = re.compile(
    "[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002ceaf\U0002f800-\U0002fa1f]"
)
_LONGEST_WORD = 100
# What goes before a word's first piece, and before the others.
_HASHES, _UNDERLINE = ("", "##"), ("\u2581", "")


def _cleaned(code: int) -> str:
    character = chr(code)
    if code == 0xFFFD or (unicodedata.category(character)[0] == "C" and character not in "\t\n\r"):
        return ""
    return f" {character} " if _HAN.match(character) else character


def _unmarked(code: int) -> str:
    return "" if unicodedata.category(chr(code)) == "Mn" else chr(code)


def _punctuated(code: int) -> str:
    character = chr(code)
    return (
        f" {character} " if character in string.punctuation or unicodedata.category(character)[0] == "P" else character
    )


_CLEANED, _UNMARKED, _PUNCTUATED = map(Memo, (_cleaned, _unmarked, _punctuated))


class Tokenizer:
    """A subclass defines `tokenize`."""

    def __init__(
        self,
        vocab_file: str | os.PathLike[str] | None,
        split_char: str = " ",
        unk_token: str = "[UNK]",
        params: Mapping[str, Any] | None = None,
    ) -> None:
        self.split_char, self.unk_token, self.params = split_char, unk_token, dict(params or {})
        self.vocabulary = self._load_vocabulary(vocab_file)
        self._prepare()

    def _load_vocabulary(self, vocab_file: str | os.PathLike[str] | None) -> Vocabulary:
        return Vocabulary(vocab_file, self.unk_token)

    def _prepare(self) -> None:
        """Read `params`, once the vocabulary is there."""

    def tokenize(self, text: str) -> list[str]:
        raise NotImplementedError

    def convert_tokens_to_ids(self, tokens: Iterable[str]) -> list[int]:
        return self.vocabulary.convert_tokens_to_ids(tokens)

    def convert_ids_to_tokens(self, ids: Iterable[int]) -> list[str]:
        return self.vocabulary.convert_ids_to_tokens(ids)

    def covert_id_to_token(self, id: int) -> str:
        return self.convert_ids_to_tokens([id])[0]

    def covert_token_to_id(self, token: str) -> int:
        return self.convert_tokens_to_ids([token])[0]


@RegisterSet.tokenizer.register
class CustomTokenizer(Tokenizer):
    """For text that is segmented already."""

    def _prepare(self) -> None:
        if not self.split_char:
            raise InputError("split_char is empty. Give the character that stands between tokens.")

    def tokenize(self, text: str) -> list[str]:
        return list(filter(None, text.split(self.split_char)))


class _WordByWord(Tokenizer):
    def _prepare(self) -> None:
        self._tokens, self._ids = Memo(self._split), Memo(self._word_ids)

    def tokenize(self, text: str) -> list[str]:
        return list(chain.from_iterable(map(self._tokens.__getitem__, self._spaced(text).split())))

    def _word_ids(self, word: str) -> list[int]:
        return self.vocabulary.convert_tokens_to_ids(self._split(word))

    def _spaced(self, text: str) -> str:
        return text

    def _split(self, word: str) -> list[str]:
        raise NotImplementedError

    def _pieces(self, word: str, prefixes: tuple[str, str]) -> list[str]:
        """The longest match from the left, again and again. If one step fails, the whole word is unknown."""
        if len(word) > (self.params.get("max_input_chars_per_word") or _LONGEST_WORD):
            return [self.unk_token]
        if prefixes[0] + word in self.vocabulary.vocab_dict:
            return [prefixes[0] + word]
        pieces: list[str] = []
        while word:
            prefix = prefixes[bool(pieces)]
            size = next((n for n in range(len(word), 0, -1) if prefix + word[:n] in self.vocabulary.vocab_dict), 0)
            if not size:
                return [self.unk_token]
            pieces.append(prefix + word[:size])
            word = word[size:]
        return pieces


@RegisterSet.tokenizer.register
class BasicTokenizer(_WordByWord):
    """BERT's first pass: words, with each Han character and each punctuation mark on its own."""

    def _spaced(self, text: str) -> str:
        return text.translate(_CLEANED)

    def _split(self, word: str) -> list[str]:
        if lower := self.params.get("do_lower_case", True):
            word = unicodedata.normalize("NFD", word.lower())
        if word.isalnum():  # so it has no mark and no punctuation
            return [word]
        return (word.translate(_UNMARKED) if lower else word).translate(_PUNCTUATED).split()


@RegisterSet.tokenizer.register
class FullTokenizer(BasicTokenizer):
    """BERT's tokenizer: `BasicTokenizer`, then each word's pieces."""

    def _split(self, word: str) -> list[str]:
        prefixes = _UNDERLINE if self.params.get("use_sentence_piece_vocab") else _HASHES
        return [piece for token in super()._split(word) for piece in self._pieces(token, prefixes)]


@RegisterSet.tokenizer.register
class WordPieceTokenizer(_WordByWord):
    def _split(self, word: str) -> list[str]:
        return self._pieces(word, _HASHES)


@RegisterSet.tokenizer.register
class SentencePieceTokenizer(_WordByWord):
    """It uses no model: this is WordPiece over a vocabulary that marks the starts of words."""

    def _split(self, word: str) -> list[str]:
        return self._pieces(word, _UNDERLINE)


@RegisterSet.tokenizer.register
class CharTokenizer(WordPieceTokenizer):
    """For text whose characters are spaced already."""

    def _spaced(self, text: str) -> str:
        return text.lower()


_OURS = {BasicTokenizer, FullTokenizer, WordPieceTokenizer, SentencePieceTokenizer, CharTokenizer}


def ids_of(tokenizer: Any, text: str) -> list[int]:
    """Ours go from words straight to ids. A user's class may have changed either step, so it takes both."""
    if type(tokenizer) in _OURS:
        return reduce(iadd, map(tokenizer._ids.__getitem__, tokenizer._spaced(text).split()), [])
    return list(tokenizer.convert_tokens_to_ids(tokenizer.tokenize(text)))
