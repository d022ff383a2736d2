"""A fast engine, held to the ids of the reference library.

The engine must pass probe strings before it is used, and a sample of every slice after that. Its Unicode tables differ
from the reference's, so each character is also probed when it first appears, and a text with a character that fails
goes to the reference.
"""

import threading
import unicodedata
from collections.abc import Callable

import numpy as np

from tokenmill.ragged import Array, Ragged, Texts
from tokenmill.tokenizers.pretrained.engines import Engine

PROBES = (
    "",
    "It's 12,345.6 o'clock; they'RE here, we'll've\t's \n'd ''s",
    "  two  spaces \n\n\tand\r\n ends  ",
    "<|endoftext|> </s><s> [SEP][UNK] ##ing <mask>",
    "Café cafe\u0301 İstanbul ΟΔΟΣ ǅ ß ﬁ ＡＢ１ ²½",
    "中文，かなカナ한국어 ไทย हिन्दी عربي 👩\u200d👩\u200d👧",
    "a\xa0b\x85c\u2028d\u3000 e\u200bf\ufeffg\xadh\ufffdi",
    " ".join(f"a{chr(code)}b {chr(code) * 2}" for code in range(128)),
    f"{'a' * 100} {'a' * 101} {'é' * 60} {'é' * 101} {'=' * 300}{' ' * 70}x",
)

_UNSEEN, _SAFE, _UNSAFE = range(3)
_SAMPLE = 2000  # bytes
_PROBED_TOGETHER = 64
_RENEW_AFTER = 1 << 31  # bytes; an engine's cache of words only grows
_WIDE_COST = 64  # text in other scripts repeats far less, so each such character counts as this many bytes


class WrongIds(Exception):
    """The sign that an engine is not exact for a tokenizer."""


class Guarded:
    """An engine that gives the reference's ids, or raises WrongIds."""

    def __init__(self, start: Callable[[], Engine], reference: Engine) -> None:
        self._start, self._reference = start, reference
        self._engine, self._load = start(), 0
        self._characters = np.full(1 << 21, _UNSEEN, np.uint8)
        self._lock = threading.Lock()
        if not self._agrees(Texts.of(PROBES)):
            raise WrongIds

    def __call__(self, texts: Texts) -> Ragged:
        codes = _wide_characters(texts.values)
        self._renew(len(texts.values) + _WIDE_COST * len(codes))
        ids = self._engine(texts)
        if (failing := self._verdicts(codes) == _UNSAFE).any():
            positions = np.flatnonzero(texts.values >= 0xC0)[failing]
            unsafe = np.unique(np.searchsorted(texts.offsets, positions, "right") - 1)
            rows = np.arange(len(texts))
            rows[unsafe] = len(texts) + np.arange(len(unsafe))
            ids = Ragged.join([ids, self._reference(texts.take(unsafe))]).take(rows)
        self._check_sample(texts, ids)
        return ids

    def _renew(self, load: int) -> None:
        with self._lock:
            self._load += load
            due = self._load > _RENEW_AFTER
            if due:
                self._load = 0
        if due:
            self._engine = self._start()

    def _agrees(self, texts: Texts) -> bool:
        return _same(self._engine(texts), self._reference(texts))

    def _verdicts(self, codes: Array) -> Array:
        unseen = np.unique(codes[self._characters[codes] == _UNSEEN]).tolist()
        for first in range(0, len(unseen), _PROBED_TOGETHER):
            group = unseen[first : first + _PROBED_TOGETHER]
            probes = [f"a{character}b {character}'s 1{character}." for character in map(chr, group)]
            together = self._agrees(Texts.of([" ".join(probes)]))
            for code, probe in zip(group, probes, strict=True):
                assigned = unicodedata.category(chr(code)) != "Cn"
                safe = assigned and (together or self._agrees(Texts.of([probe])))
                self._characters[code] = _SAFE if safe else _UNSAFE
        verdicts: Array = self._characters[codes]
        return verdicts

    def _check_sample(self, texts: Texts, ids: Ragged) -> None:
        """The first text that is short enough but not tiny, or else the start of the first text."""
        lengths = texts.lengths
        rows = np.flatnonzero((lengths <= _SAMPLE) & (lengths >= lengths.mean().clip(max=_SAMPLE / 2)))[:1]
        if len(rows):
            exact = _same(ids.take(rows), self._reference(texts.take(rows)))
        else:
            start = Texts.of([str(texts[0][:_SAMPLE].data, "utf-8", "ignore")])
            exact = _UNSAFE in self._verdicts(_wide_characters(start.values)) or self._agrees(start)
        if not exact:
            raise WrongIds


def _same(one: Ragged, other: Ragged) -> bool:
    return np.array_equal(one.offsets, other.offsets) and np.array_equal(one.values, other.values)


def _wide_characters(data: Array) -> Array:
    """The code points of the characters that are not ASCII."""
    whole = len(data) - len(data) % 8
    words = data[:whole].view(np.uint64)  # most text is mostly ASCII, which is ruled out eight bytes at a time
    data = np.concatenate([words[words & np.uint64(0x8080808080808080) != 0].view(np.uint8), data[whole:]])
    return np.frombuffer(str(data[data >= 0x80].data, "utf-8").encode("utf-32-le"), "<u4")
