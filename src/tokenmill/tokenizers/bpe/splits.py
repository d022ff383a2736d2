"""The two rules that cut text into the pretokens inside which BPE merges, as patterns and as tables for the kernel.

What counts as a letter or a number comes from the `tokenizers` library's own Unicode tables, so that a saved
`tokenizer.json` cuts every character as we do.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from tokenizers import Regex
from tokenizers.pre_tokenizers import Split

from tokenmill.ragged import Array

SplitName: TypeAlias = Literal["gpt2", "whitespace"]

SPACES = r"\s\x{1c}-\x{1f}"
"""What Python calls whitespace, for the inside of a character class in other engines."""
PATTERNS = {
    "gpt2": r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    "whitespace": f"[{SPACES}]+|[^{SPACES}]+",
}

# EDGE stands before a text's first character and after its last. BLANK is U+0020, and SPACE any other whitespace.
OTHER, LETTER, NUMBER, SPACE, BLANK, EDGE = range(6)
CLASS_BITS = 3
_LAST_LETTER = 0x3FFFF  # the planes above hold only tags, selectors and private use
_LAST_SPACE = 0x3000
_BLOCK = 2048  # the library takes hundreds of bytes for each character of a text


class Rule(NamedTuple):
    classes: Array
    """Each code point's class."""
    opens: Array
    """By the classes of three characters in a row: 1 if a pretoken starts at the middle one."""
    contractions: bool


def pretokens(text: str, split: SplitName) -> list[str]:
    if split == "whitespace":
        return re.findall(r"\s+|\S+", text)
    return [pretoken for pretoken, _ in _gpt2_splitter().pre_tokenize_str(text)]


@cache
def _gpt2_splitter() -> Split:
    return Split(Regex(PATTERNS["gpt2"]), "isolated")


@cache
def rule(split: SplitName) -> Rule:
    classes = np.full(1 << 21, OTHER, np.uint8)  # all that four bytes can spell
    if split == "whitespace":
        classes[[code for code in range(_LAST_SPACE + 1) if chr(code).isspace()]] = SPACE
    else:
        for start, stop, kind in _gpt2_runs():
            classes[start:stop] = kind
        classes[ord(" ")] = BLANK
    opens = [_opens(split, *window) for window in product(range(1 << CLASS_BITS), repeat=3)]
    return Rule(classes, np.array(opens, np.uint8), split == "gpt2")


def _gpt2_runs() -> Iterator[tuple[int, int, int]]:
    """The stretches of code points that are letters, numbers or whitespace, and their classes."""
    codes = np.arange(_LAST_LETTER + 1, dtype="<u4")
    codes[0xD800:0xE000] = 0
    every = codes.tobytes().decode("utf-32-le")
    runs, letters, numbers = map(_finder, [r"\p{L}+|\p{N}+|\s+", r"\p{L}", r"\p{N}"])
    for first in range(0, len(every), _BLOCK):
        for run, (start, stop) in runs(every[first : first + _BLOCK]):
            yield first + start, first + stop, LETTER if letters(run[0]) else NUMBER if numbers(run[0]) else SPACE


def _finder(pattern: str) -> Callable[[str], list[tuple[str, tuple[int, int]]]]:
    return Split(Regex(pattern), "removed", invert=True).pre_tokenize_str


def _opens(split: SplitName, before: int, this: int, after: int) -> bool:
    if EDGE in (before, this):
        return this != EDGE
    if split == "whitespace":
        return this != before
    if this in (SPACE, BLANK):  # a run of whitespace gives up its last character to what follows
        return before not in (SPACE, BLANK) or after not in (SPACE, BLANK, EDGE)
    return before not in (this, BLANK)
