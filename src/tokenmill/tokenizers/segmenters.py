"""Ways to cut text into words."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from tokenmill.core.errors import require
from tokenmill.tokenizers.base import ANYWHERE, BEFORE_SPACE
from tokenmill.tokenizers.bpe.splits import SPACES


def jieba_words(text: str) -> list[str]:
    """What `jieba.lcut` gives with its own dictionary. Each whitespace character is a word, so the words join up."""
    words: list[str] = _jieba().lcut(text)
    return words


@cache
def _jieba() -> Any:
    require("jieba", "jieba", purpose="segmenter: jieba")
    import jieba

    jieba.setLogLevel(logging.WARNING)
    segmenter = jieba.Tokenizer()  # not the shared one, to which other code may add words
    # Its own start-up would trust a cache file in the temporary folder, which anyone can write.
    segmenter.FREQ, segmenter.total = segmenter.gen_pfdict(segmenter.get_dict_file())
    segmenter.initialized = True
    return segmenter


@dataclass(frozen=True)
class Segmenter:
    """A way to cut text into words, and to join them again."""

    cut: Callable[[str], list[str]]
    joiner: str
    word: str | None
    """A pattern that matches each word, for a `tokenizer.json`."""
    between_words: re.Pattern[bytes]
    """A pattern that matches only where a word ends."""


SEGMENTERS = {
    "whitespace": Segmenter(str.split, " ", f"[^{SPACES}]+", BEFORE_SPACE),
    "characters": Segmenter(list, "", r"[\s\S]", ANYWHERE),
    "jieba": Segmenter(jieba_words, "", None, BEFORE_SPACE),
}
