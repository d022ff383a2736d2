"""The bucket batcher's vocabulary. It numbers words as the `word` tokenizer does."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, compress, repeat

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Array
from tokenmill.tokenizers import word


class WordSequence:
    """A sentence is a list of tokens, or a string taken as its characters."""

    PAD, UNK, START, END = word.PAD, word.UNK, word.START, word.END
    PAD_TAG, UNK_TAG, START_TAG, END_TAG = word.RESERVED

    def __init__(self) -> None:
        self.dict = word.number_words({}, None, None, None)
        self.fited = False

    def fit(
        self,
        sentences: Iterable[Sequence[str]],
        min_count: int | None = 5,
        max_count: int | None = None,
        max_features: int | None = None,
    ) -> None:
        if self.fited:
            raise InputError("This WordSequence is fitted already, and its ids must not change. Make a new one.")
        if max_features is not None and max_features < 0:
            raise InputError(f"max_features must be 0 or more, not {max_features}. Give None to keep every word.")
        self.dict = word.number_words(Counter(chain.from_iterable(sentences)), min_count, max_count, max_features)
        self.fited = True

    def to_index(self, word: str) -> int:
        return self._ids().get(word, self.UNK)

    def to_word(self, index: int) -> str:
        return self._words.get(int(index), self.UNK_TAG)

    def size(self) -> int:
        return len(self._ids())

    def __len__(self) -> int:
        return self.size()

    def transform(self, sentence: Sequence[str], max_len: int | None = None) -> Array:
        """int64 ids, with no tag added. `max_len` cuts or pads them at the end."""
        return _fitted_to(np.fromiter(map(self._ids().get, sentence, repeat(self.UNK)), np.int64), max_len)

    def inverse_transform(
        self,
        indices: Iterable[int],
        ignore_pad: bool = False,
        ignore_unk: bool = False,
        ignore_start: bool = False,
        ignore_end: bool = False,
    ) -> list[str]:
        ignored = set(compress(word.RESERVED, (ignore_pad, ignore_unk, ignore_start, ignore_end)))
        words = map(self._words.get, map(int, indices), repeat(self.UNK_TAG))
        return [token for token in words if token not in ignored]

    def _ids(self) -> dict[str, int]:
        if not self.fited:
            raise InputError("This WordSequence has no vocabulary yet. Call fit first.")
        return self.dict

    @cached_property
    def _words(self) -> dict[int, str]:
        return {index: token for token, index in self._ids().items()}


def transform_sentence(
    sentence: Sequence[str], ws: WordSequence, max_len: int | None = None, add_end: bool = False
) -> tuple[Array, int]:
    """The ids, and how many of them are not padding. The end tag is added before `max_len` cuts."""
    ids = ws.transform([*sentence, ws.END_TAG] if add_end else sentence)
    return _fitted_to(ids, max_len), len(ids[:max_len])


def _fitted_to(ids: Array, max_len: int | None) -> Array:
    if max_len is None:
        return ids
    if max_len < 0:
        raise InputError(f"max_len must be 0 or more, not {max_len}. Give None to keep the sentence's own length.")
    return np.pad(ids[:max_len], (0, max(max_len - len(ids), 0)), constant_values=word.PAD)
