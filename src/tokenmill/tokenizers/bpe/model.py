"""A BPE in the terms of the kernel, whoever made it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tokenmill.core.ragged import Array, Texts
from tokenmill.tokenizers.bpe.splits import Stages

MOST_IDS = 2_000_000
"""Of ids and of merges: the kernel packs three such numbers into one word."""
LEFT, RIGHT, RANK, MADE = range(4)


@dataclass(frozen=True)
class BpeModel:
    stages: Stages
    spellings: Texts
    """Each id's bytes, which need not be UTF-8. An id that merging cannot give may have none."""
    merges: Array
    """Rows of LEFT, RIGHT, RANK and MADE, one for each pair. The lowest rank goes first, and of equals the leftmost."""
    byte_ids: Array
    character_ids: Mapping[str, int] = field(default_factory=dict)
    """If there are any, merging starts from characters, and only the others are spelt in bytes."""
    whole_first: bool = False
    """Whether a pretoken that is in the vocabulary is one token, even if the merges would not make it."""
    added: Mapping[bytes, int] = field(default_factory=dict)
    """Tokens that are found in a text before it is cut."""
