"""How a `tokenizer.json` writes a byte BPE."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tokenmill.core.ragged import Texts, offsets_of
from tokenmill.tokenizers.bpe.splits import STAGES, Stages
from tokenmill.tokenizers.export import split_step

BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}

# Each byte is spelt as a visible character: itself if it is one, else the next from U+0100 on.
_INVISIBLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_VISIBLE = {byte: 0x100 + number for number, byte in enumerate(_INVISIBLE)}
ALPHABET = [chr(_VISIBLE.get(byte, byte)) for byte in range(256)]


def visible(spelling: bytes) -> str:
    return spelling.decode("latin-1").translate(_VISIBLE)


def bytes_of(tokens: Sequence[str]) -> Texts:
    """A token with a character that stands for no byte gets none."""
    table = np.full(0x110000, -1, np.int16)
    table[list(map(ord, ALPHABET))] = np.arange(256)
    values = table[np.frombuffer("".join(tokens).encode("utf-32-le"), "<u4")]
    lengths = np.fromiter(map(len, tokens), np.int64, len(tokens))
    spelt = np.diff(offsets_of(values < 0)[offsets_of(lengths)]) == 0
    return Texts(values[np.repeat(spelt, lengths)].astype(np.uint8), offsets_of(lengths * spelt))


def pre_tokenizer(stages: Stages) -> dict[str, Any]:
    if stages == STAGES["gpt2"]:
        return BYTE_LEVEL
    return {"type": "Sequence", "pretokenizers": [*map(split_step, stages), {**BYTE_LEVEL, "use_regex": False}]}
