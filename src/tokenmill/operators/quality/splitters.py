"""How each script is split into words. One without spaces is given some, and then `words.py` splits all alike."""

import re
from collections.abc import Callable
from typing import NamedTuple

from tokenmill.core.ragged import Array, Texts

_KOREAN_ENDING = re.compile(r"(?<=\w)(에서|으로|[의다이는에을한은를고가인로와과도])\b")
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


def _by_jieba(text: str) -> str:
    import rjieba

    return " ".join(rjieba.cut(text))


def _by_icu(text: str) -> str:
    """ICU chooses a dictionary by each character's script, whatever the locale."""
    from icu4py.breakers import WordBreaker

    return " ".join(WordBreaker(text, "en"))


def _by_endings(text: str) -> str:
    """Korean has spaces, but its commonest words are particles, which are written on to the word before."""
    return _KOREAN_ENDING.sub(r" \1", text)


class Splitter(NamedTuple):
    is_english: bool = False
    signs_join: bool = False
    in_words: str = ""
    """See `table_beyond_english`."""
    add_spaces: Callable[[str], str] | None = None
    library: str | None = None
    """The one that finds its words, if the script has no spaces."""

    def table(self) -> Array:
        from tokenmill.operators.quality.characters import character_table, table_beyond_english

        return character_table() if self.is_english else table_beyond_english(self.signs_join, self.in_words)

    def spaced(self, texts: Texts) -> Texts:
        """The texts in which to look for words. Lines and characters are still counted in the texts themselves."""
        return Texts.of(map(self.add_spaces, texts.strings())) if self.add_spaces else texts


ENGLISH, SPACED = Splitter(is_english=True), Splitter(signs_join=True)
_ICU = Splitter(add_spaces=_by_icu, library="icu4py")
_BY_SCRIPT = {
    "Hani": Splitter(add_spaces=_by_jieba, library="rjieba"),
    "Arab": Splitter(signs_join=True, in_words="."),  # spaCy leaves a full stop on an Arabic word
    "Hang": Splitter(add_spaces=_by_endings),
    **dict.fromkeys(["Jpan", "Hira", "Kana", "Thai", "Laoo", "Khmr", "Mymr"], _ICU),
    **dict.fromkeys(["Deva", "Beng", "Guru", "Gujr", "Orya", "Taml", "Telu", "Knda", "Mlym"], Splitter()),
}


def splitter_for_script(script: str) -> Splitter:
    return _BY_SCRIPT.get(script, SPACED)


def splitter_for_words(words: str) -> Splitter:
    """For text of which nothing is known but that it has these words."""
    if _UNSPACED.search(words):
        return _ICU
    return _BY_SCRIPT["Hang"] if re.search("[가-힣]", words) else SPACED
