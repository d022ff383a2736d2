"""The rules that cut text into the pretokens inside which BPE merges.

A rule is some *stages*: patterns, each of which cuts what the one before has left. The kernel is known to cut
text as the `tokenizers` library does with the patterns that are listed here, because the tests try every one.
"""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, TypeAlias

from tokenizers import Regex, pre_tokenizers

from tokenmill.tokenizers.automaton import Automaton, compile_pattern

if TYPE_CHECKING:
    from tokenmill.tokenizers.settings import SplitName

Stages: TypeAlias = tuple[str, ...]

SPACES = r"\s\x{1c}-\x{1f}"
"""What Python calls whitespace, for the inside of a character class in other engines."""
DIGIT, DIGITS = r"\p{N}", r"\p{N}+"

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED = f"{_LEAD}{_UPPER}*{_LOWER}+", f"{_LEAD}{_UPPER}+{_LOWER}*"
_SIGNS = r" ?[^\s\p{L}\p{N}]+"
_BLANKS = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_GPT4 = rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_SIGNS}[\r\n]*|{_BLANKS}"
_DEEPSEEK = (
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+|"""
    rf" ?[\p{{P}}\p{{S}}]+[\r\n]*|{_BLANKS}",
)
# DeepSeek's last pattern leaves some characters unmatched, and a run of them is a pretoken too.
_UNMATCHED = r"(?:[^\s\p{L}\p{M}\p{P}\p{S}](?![\p{L}\p{M}]))+"

STAGES: dict["SplitName", Stages] = {
    "gpt2": (r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",),
    "gpt4": (_GPT4,),
    "llama3": (_GPT4,),
    "qwen": (_GPT4.replace("{1,3}", ""),),
    "o200k": (rf"{_CASED[0]}{_CONTRACTION}?|{_CASED[1]}{_CONTRACTION}?|\p{{N}}{{1,3}}|{_SIGNS}[\r\n/]*|{_BLANKS}",),
    "tekken": (rf"{_CASED[0]}|{_CASED[1]}|\p{{N}}|{_SIGNS}[\r\n/]*|{_BLANKS}",),
    "deepseek": _DEEPSEEK,
    "whitespace": (f"[{SPACES}]+|[^{SPACES}]+",),
}

_POSSESSIVE = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"
)
_WITH_MARKS = (
    rf"{_CONTRACTION}|{_LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_BLANKS}"  # Qwen3.5's
)
PUBLISHED: dict[Stages, Stages] = {
    **{stages: stages for stages in [*STAGES.values(), (_WITH_MARKS,)]},
    (_POSSESSIVE,): (_GPT4,),
    (_POSSESSIVE.replace("{1,3}", "{1,2}"),): (_GPT4.replace("{1,3}", "{1,2}"),),  # nanochat's
}
"""Stages as files spell them, and the same in the syntax that the automaton understands."""


def stages_of(split: "SplitName", split_digits: bool = False) -> Stages:
    return (DIGIT, *STAGES[split]) if split_digits else STAGES[split]


def known_stages(patterns: Sequence[str]) -> Stages | None:
    """A file's patterns as stages for the kernel, if it is known to be exact for them."""
    spelt = tuple(pattern.replace("\r", r"\r").replace("\n", r"\n") for pattern in patterns)
    digits = spelt[:1] if spelt[:1] in ((DIGIT,), (DIGITS,)) else ()
    rest = PUBLISHED.get(spelt[len(digits) :])
    return rest and digits + rest


def automaton(stages: Stages) -> Automaton:
    """One pass does it all: each stage but the last only sets apart the runs of some characters, or chops them."""
    *early, last = stages
    chopping = [stage for stage in early if not stage.endswith("+")]
    zones = tuple(stage.removesuffix("+").removesuffix("{1,3}") for stage in early)
    return compile_pattern("|".join([*chopping, last, *[_UNMATCHED] * (last == _DEEPSEEK[-1])]), zones)


def pretokens(text: str, stages: Stages) -> list[str]:
    """As the library cuts them."""
    return [pretoken for pretoken, _ in _splitter(stages).pre_tokenize_str(text)]


@cache
def _splitter(stages: Stages) -> pre_tokenizers.Sequence:
    return pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(stage), "isolated") for stage in stages])
