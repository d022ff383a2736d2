"""A fast engine, held to the ids of the reference library.

The engine must pass probe strings before it is used, and a sample of what it is given after that. It says itself which
texts it is not known to be exact for, and those go to the reference. If it fails a check, the reference takes over.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tokenmill.core.errors import RecordError
from tokenmill.core.ragged import Array, Ragged, Texts
from tokenmill.tokenizers.base import Encode, slices
from tokenmill.tokenizers.runs import blaming, encode_each_way

PROBES = (
    "",
    "It's 12,345.6 o'clock; they'RE here, we'll've\t's \n'd ''s",
    "  two  spaces \n\n\tand\r\n ends  ",
    "<|endoftext|> </s><s> [SEP][UNK] ##ing <mask>",
    "Café İstanbul ΟΔΟΣ ǅ ß ﬁ ＡＢ１ ²½ camelCase HTTPServer a/b/\n/c",
    "cafe\u0301 a\u07fd\u0323 a\u07fd\u0301 \u1100\u1161",
    "a\U00010efd\u0301 a\u0897\u0323",  # marks of Unicode 15 and 16, in case the reference knows them before Python
    "中文，かなカナ한국어 ไทย हिन्दी عربي 👩\u200d👩\u200d👧",
    "a\xa0b\x85c\u2028d\u3000 e\u200bf\ufeffg\xadh\ufffdi",
    *(" ".join(f"a{chr(code)}b {chr(code) * 2}" for code in codes) for codes in (range(32), range(32, 128))),
    f"{'a' * 100} {'a' * 101} {'é' * 60} {'é' * 101} {'=' * 300}{' ' * 70}x",
)

_SAMPLE = 2000  # bytes
_FAST_SLICE = 1 << 26
_LIBRARY_SLICE = 1 << 21  # libraries take tens of bytes for each id


class Unsupported(Exception):
    """Why a fast engine is not known to be exact for a tokenizer, as a clause: "its model is Unigram"."""


Screen: TypeAlias = Callable[[Texts], tuple[Texts, Array]]
"""Gives the texts, normalised if the engine needs that, and a flag for each that must go to the reference."""


def no_doubts(texts: Texts) -> tuple[Texts, Array]:
    return texts, np.zeros(len(texts), bool)


@dataclass(frozen=True)
class Engine:
    """Both functions run on the calling thread, and threads may share them."""

    name: str
    encode: Encode
    screen: Screen = no_doubts
    keeps_characters: bool = False


class Guarded:
    """Gives the reference's ids, as fast as it can. The fast engine is started on first use."""

    def __init__(self, start: Callable[[], Engine], reference: Engine, dtype: np.dtype[Any]) -> None:
        self._start, self._reference, self._dtype = start, reference, dtype
        self._engine: Engine | None = None
        self._lock = threading.Lock()
        self.slow_because: str | None = None

    @property
    def engine(self) -> Engine:
        with self._lock:
            if self._engine is None:
                try:
                    self._engine = self._start()
                    self._compare(self._engine, Texts.of(PROBES))
                except (Unsupported, RecordError) as error:
                    self._give_way(error)
            return self._engine or self._reference

    def __call__(self, texts: Texts) -> Ragged:
        if (engine := self.engine) is not self._reference:
            try:
                return in_slices(texts, lambda some: self._checked(engine, some), self._dtype, _FAST_SLICE)
            except Unsupported as error:
                self._give_way(error)
        return self.exactly(texts)

    def exactly(self, texts: Texts) -> Ragged:
        return in_slices(texts, self._reference.encode, self._dtype)

    def _give_way(self, error: Exception) -> None:
        self._engine = self._reference
        self.slow_because = str(error) if isinstance(error, Unsupported) else "it refuses some characters"

    def _encode(self, engine: Engine, texts: Texts) -> Ragged:
        texts, doubts = engine.screen(texts)
        return encode_each_way(texts, doubts.view(np.uint8), [engine.encode, self.exactly])

    def _checked(self, engine: Engine, texts: Texts) -> Ragged:
        """The sample is the first text that is short enough but not tiny, or else the start of the first text."""
        ids, lengths = self._encode(engine, texts), texts.lengths
        typical = min(len(texts.values) / max(len(texts), 1), _SAMPLE / 2)
        if len(rows := np.flatnonzero((lengths <= _SAMPLE) & (lengths >= typical))[:1]):
            self._compare(engine, texts.take(rows), ids.take(rows))
        elif len(texts):
            self._compare(engine, Texts.of([str(texts[0][:_SAMPLE].data, "utf-8", "ignore")]))
        return ids

    def _compare(self, engine: Engine, texts: Texts, ids: Ragged | None = None) -> None:
        if not same_ids(self._encode(engine, texts) if ids is None else ids, self.exactly(texts)):
            raise Unsupported(f"the engine {engine.name} gave other ids in a check")


def same_ids(one: Ragged, other: Ragged) -> bool:
    return np.array_equal(one.offsets, other.offsets) and np.array_equal(one.values, other.values)


def in_slices(texts: Texts, encode: Encode, dtype: np.dtype[Any], size: int = _LIBRARY_SLICE) -> Ragged:
    encoded, done = [], 0
    for some in slices(texts, size):
        with blaming(np.arange(done, done := done + len(some))):
            ids = encode(some)
        encoded.append(Ragged(ids.values.astype(dtype, copy=False), ids.offsets))
    return encoded[0] if len(encoded) == 1 else Ragged.join(encoded)
