"""Measuring a tokenizer on the texts that it has just encoded, for the report."""

import numpy as np

from tokenmill.engine.results import Quality
from tokenmill.ragged import Array, Ragged, Texts
from tokenmill.storage.store import Store
from tokenmill.tokenizers.base import Tokenizer

_ROUND_TRIP_TEXTS = 200
_ROUND_TRIP_TOKENS = 8_000
_IDS_AT_ONCE = 1 << 16


def measure_quality(tokenizer: Tokenizer, texts: Texts, ids: Ragged, store: Store, *, by_word: bool = False) -> Quality:
    counts = np.zeros(tokenizer.vocab_size, np.int64)
    step = max(_IDS_AT_ONCE, 4 * tokenizer.vocab_size)
    for start in range(0, len(ids.values), step):
        counts += np.bincount(ids.values[start : start + step], minlength=len(counts))
    rows = _round_trip_rows(ids.lengths)
    expected = (" ".join(texts.string(row).split()) if by_word else texts.string(row) for row in rows)
    return Quality(
        size=len(texts.values),
        tokens=len(ids.values),
        unknown=0 if tokenizer.unk_id is None else counts[tokenizer.unk_id],
        sampled=len(rows),
        exact=sum(tokenizer.decode(ids[row]) == text for row, text in zip(rows, expected, strict=True)),
        engine=tokenizer.engine,
        used=store.keep_arrays(bits=np.packbits(counts > 0)),
    )


def _round_trip_rows(lengths: Array) -> list[int]:
    """Texts from all over a part, as many as a budget of tokens allows, and at least one."""
    rows = np.unique(np.linspace(0, len(lengths) - 1, min(len(lengths), _ROUND_TRIP_TEXTS)).astype(np.int64))
    rows = rows[np.random.default_rng(0).permutation(len(rows))]
    within = int(np.searchsorted(np.cumsum(lengths[rows]), _ROUND_TRIP_TOKENS, "right"))
    chosen: list[int] = rows[: max(within, 1)].tolist()
    return chosen
