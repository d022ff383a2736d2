"""Texts cut into words, as numbers into a list of their own. Run as a module, it does that from stdin to stdout."""

import sys
from collections import defaultdict
from itertools import count

import numpy as np

from tokenmill.core.ragged import Array, Ragged, Texts
from tokenmill.core.storage import arrays
from tokenmill.tokenizers.segmenters import SEGMENTERS


def segment(texts: Texts, segmenter: str) -> dict[str, Array]:
    """`values` and `offsets` are each text's word numbers. `words` and `word_offsets` spell the words."""
    cut = SEGMENTERS[segmenter].cut
    numbers: defaultdict[str, int] = defaultdict(count().__next__)
    rows = Ragged.from_rows([list(map(numbers.__getitem__, cut(text))) for text in texts.strings()], np.int32)
    words = Texts.of(numbers)
    return {"values": rows.values, "offsets": rows.offsets, "words": words.values, "word_offsets": words.offsets}


if __name__ == "__main__":
    sys.stdout.buffer.writelines(arrays.pack(segment(Texts(**arrays.unpack(sys.stdin.buffer.read())), sys.argv[1])))
