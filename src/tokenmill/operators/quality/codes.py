"""Language codes. `zh`, `zho`, `cmn_Hani` and `zh-Hant` are all Chinese, as `langcodes` tells from IANA and CLDR."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

_MEANT = {"no": "nb", "ps": "pbt", "als": "gsw", "bh": "bho"}
"""What pycld2 and lid.176 mean by these. lid.176 has Wikipedia's codes, where `als` is not Albanian."""
_SAME_SCRIPT = {"Hans": "Hani", "Hant": "Hani", "Kore": "Hang"}


class Tag(NamedTuple):
    """A code, in one spelling. It has no `script` if the code names none."""

    language: str
    script: str | None
    likely_script: str

    @property
    def is_english(self) -> bool:
        return (self.language, self.likely_script) == ("en", "Latn")


@lru_cache(maxsize=8192)
def tag_of(code: str) -> Tag | None:
    """None if it is no language's code."""
    from langcodes import Language

    try:
        parsed = Language.get(_MEANT.get(code, code))
    except ValueError:
        return None
    if not (parsed.language and parsed.is_valid()):
        return None
    parsed = parsed.prefer_macrolanguage()
    likely = str(parsed.maximize().script)
    likely = _SAME_SCRIPT.get(likely, likely)
    return Tag(_MEANT.get(language := str(parsed.language), language), likely if parsed.script else None, likely)


def best_match(tag: Tag, entries: Iterable[tuple[str, Tag]]) -> str | None:
    """The name of the entry for a language: the one for its script, or else one that does not name another script."""
    fitting = [
        (other.likely_script != tag.likely_script, other.script != tag.script, name)
        for name, other in entries
        if other.language == tag.language and (other.script == tag.script or None in (other.script, tag.script))
    ]
    return min(fitting)[-1] if fitting else None
