"""NFC as the `tokenizers` library does it, which is by older Unicode tables than Python's.

What is in NFC by newer tables is so by older ones too. So Python, which is fast, finds the lines that may need a
change, and the library, which is slow, makes it. Nothing combines across a newline.
"""

import unicodedata
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np
from tokenizers import normalizers

from tokenmill.core.ragged import Array, Texts

is_nfc = partial(unicodedata.is_normalized, "NFC")
_normalize = normalizers.NFC().normalize_str


def in_nfc(texts: Texts, found_first: Sequence[str]) -> tuple[Texts, Array]:
    """The texts in NFC, and a flag for each that is left as it was.

    The library looks for the added tokens `found_first` before it normalises, and not after. So a text that NFC changes
    is left if it holds one of them in either form.
    """
    data, changed, left = texts.values.data, {}, np.zeros(len(texts), bool)
    for row, (start, stop) in enumerate(pairwise(texts.offsets.tolist())):
        if not is_nfc(text := str(data[start:stop], "utf-8")):
            normal = "\n".join(line if is_nfc(line) else _normalize(line) for line in text.split("\n"))
            if any(token in text or token in normal for token in found_first):
                left[row] = True
            else:
                changed[row] = normal
    if not changed:
        return texts, left
    rows = np.arange(len(texts))
    rows[list(changed)] = len(texts) + np.arange(len(changed))
    return Texts.join([texts, Texts.of(changed.values())]).take(rows), left
