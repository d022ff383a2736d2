"""Cutting long texts where that changes no id, since engines take up to hundreds of bytes for each byte of a text."""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Texts
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.runs import Gap

LONG = 1 << 18
"""A text of more bytes than this is cut about this often."""

_CONTEXT = 512  # bytes on either side of a cut that is tried
_TRIES = 8


def safe_cuts(tokenizer: Tokenizer, texts: Texts) -> Iterator[Gap]:
    """Places that the tokenizer allows, at which the text nearby has the same ids whole and cut.

    A tokenizer that puts a space before every text is not given the space at a cut.
    """
    if tokenizer.cuts is None:
        return
    for row in np.flatnonzero(texts.lengths > LONG).tolist():
        text = texts[row].data
        for due in range(LONG, len(text) - _CONTEXT, LONG):
            places = (found.start() for found in islice(tokenizer.cuts.finditer(text, due, due + LONG // 2), _TRIES))
            tried = (Gap(row, at, at + skip) for at in places for skip in range(1 + (text[at] == ord(" "))))
            yield from islice((gap for gap in tried if _changes_nothing(tokenizer, text, gap)), 1)


def _changes_nothing(tokenizer: Tokenizer, text: memoryview, gap: Gap) -> bool:
    start, stop = max(gap.start - _CONTEXT, 0), gap.stop + _CONTEXT
    spans = (start, stop), (start, gap.start), (gap.stop, stop)
    try:
        both, before, after = (tokenizer.encode(str(text[first:last], "utf-8", "ignore")) for first, last in spans)
    except InputError:  # encoding will meet the same fault, and name the record
        return True
    return both == before + after


def cut_at(texts: Texts, places: re.Pattern[bytes]) -> Texts:
    """The same bytes in more rows, for training that needs no context across these places."""
    data, cuts = texts.values.data, []
    for row in np.flatnonzero(texts.lengths > LONG).tolist():
        start, stop = texts.offsets[row : row + 2].tolist()
        while found := places.search(data, start + LONG, stop):
            cuts.append(start := found.start())
    return Texts(texts.values, np.insert(texts.offsets, np.searchsorted(texts.offsets, cuts), cuts)) if cuts else texts
