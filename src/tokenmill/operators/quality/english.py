"""A rough test of whether text is English. It tells when the rules misjudge a source, and never judges a record."""

import re
from collections.abc import Sequence

import numpy as np

from tokenmill.core.ragged import Array, Texts

_TRIED = 128
_BYTES = 1000
_FEWEST_WORDS = 12
_COMMON_SHARE = 0.04
_WORD = re.compile(r"[^\W\d_]+")
# English has about one of these in four words. Short words that other languages have too, such as `in`, are left out.
_COMMON = re.compile(
    "the|and|of|to|that|with|this|you|your|are|it|from|have|has|not|by|or|but|they|their|we|our|which|were|been|would|"
    "can|he|she|his|be|is"
)


def foreign_weights(fields: Sequence[Texts]) -> Array:
    """For each record, how many records it stands for: positive if it is not English, and negative if it may be.

    Only some, evenly spread, are tried. The others have 0.
    """
    weights = np.zeros(len(fields[0]), np.int32)
    step = -(-len(weights) // _TRIED) or 1
    for record in range(0, len(weights), step):
        start = b" ".join(texts[record][:_BYTES].tobytes() for texts in fields)
        weights[record] = (1 if is_foreign(start.decode(errors="ignore")) else -1) * min(step, len(weights) - record)
    return weights


def is_foreign(text: str) -> bool:
    """Whether most of its letters are beyond ASCII, or it has many words and hardly a common English one."""
    words = _WORD.findall(text.lower())
    letters = "".join(words)
    if 2 * len(letters.encode("ascii", "ignore")) < len(letters):
        return True
    return len(words) >= _FEWEST_WORDS and sum(map(bool, map(_COMMON.fullmatch, words))) < _COMMON_SHARE * len(words)
