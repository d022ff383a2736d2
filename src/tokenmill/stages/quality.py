"""Measuring a tokenizer on the cells that it has just encoded, for the report and the notes.

All that can show wrong data is counted exactly. Only the share of texts that decode back comes from a sample.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Self

import numpy as np

from tokenmill.core.ragged import Array, Ragged, Texts, numba_is_loaded
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine.stats import Stats
from tokenmill.engine.step import Step
from tokenmill.engine.step_runner import StepRunner
from tokenmill.fields.words import encode_by_word, with_spaces
from tokenmill.tokenizers.base import Tokenizer
from tokenmill.tokenizers.runs import TokenFinder

ROUND_TRIP_BYTES = 20_000
"""How much of a part is decoded again. Decoding takes far longer than encoding."""

_ROUND_TRIP_TEXTS = 200
_USUAL_PASSAGE = 500  # bytes
_IDS_AT_ONCE = 1 << 16
_BYTES_AT_ONCE = 1 << 18
_COMMONEST = 8
_WORD = 8  # bytes
_WHOLE_WORDS = re.compile(r"\s(\S.*\S)\s", re.DOTALL)


class Quality(Stats):
    """How a tokenizer did on some cells."""

    records: int = 0
    size: int = 0
    tokens: int = 0
    kept_size: int = 0
    kept_tokens: int = 0
    """The same two for the records that the dataset keeps, once those are known."""
    unknown: int = 0
    sampled: int = 0
    exact: int = 0
    """How many of the `sampled` texts decoded back exactly."""
    flattened: int = 0
    """How many records lost their newlines."""
    deleted: int = 0
    lost: dict[str, int] = {}
    """The commonest of the characters that were `deleted`."""
    spelt: dict[str, int] = {}
    """How often the cells spell each special token."""
    engines: dict[str, int] = {}
    """How many parts each engine has encoded."""
    slow_because: str | None = None
    """Why no fast engine was used."""
    used: tuple[File, ...] = ()
    """Each file has a bit for every id, which is set if some of the cells have that id."""

    @property
    def bytes_per_token(self) -> float:
        return self.size / max(self.tokens, 1)

    def count_used(self, store: Store) -> int:
        """How many distinct ids the cells have."""
        return int(np.unpackbits(_union(self.used, store)).sum()) if self.used else 0

    def compact(self, run: StepRunner) -> Self:
        if len(self.used) < 2:
            return self
        return self.model_copy(update={"used": (run.cached(JoinUsed(label="used ids", used=self.used)),)})


class JoinUsed(Step[File]):
    stage = "publish"
    version = 1
    result = File
    counted = False

    used: tuple[File, ...]

    def run(self, store: Store) -> File:
        return store.put_arrays(bits=_union(self.used, store))


def _union(used: Sequence[File], store: Store) -> Array:
    union: Array = reduce(np.bitwise_or, (store.read_arrays(file)["bits"] for file in set(used)))
    return union


def measure_quality(
    tokenizer: Tokenizer,
    cells: Texts,
    ids: Ragged,
    store: Store,
    *,
    affixes: str = "",
    by_word: bool = False,
    sample: int = ROUND_TRIP_BYTES,
) -> Quality:
    """`ids` are those of the cells with their `affixes`. About `sample` bytes of them are decoded again."""
    exact = list(_round_trips(tokenizer, _passages(cells, sample), by_word))
    deleted = _count_deleted(tokenizer, cells, by_word)
    return Quality(
        records=len(cells),
        size=len(cells.values) + len(cells) * len(affixes.encode()),
        tokens=len(ids.values),
        unknown=0 if tokenizer.unk_id is None else np.count_nonzero(ids.values == tokenizer.unk_id),
        sampled=len(exact),
        exact=sum(exact),
        flattened=0 if by_word or tokenizer.keeps_newlines else _count_multiline(cells, affixes),
        deleted=deleted.total(),
        lost=dict(deleted.most_common(_COMMONEST)),
        spelt=_count_spelt(tokenizer, cells),
        engines={tokenizer.engine: 1},
        slow_because=tokenizer.slow_because,
        used=(store.put_arrays(bits=np.packbits(_used(ids.values, tokenizer.vocab_size))),),
    )


def _used(ids: Array, vocab_size: int) -> Array:
    """A flag for each id of the vocabulary."""
    used = np.zeros(vocab_size, np.uint8)
    if len(ids) > _IDS_AT_ONCE and numba_is_loaded():
        from tokenmill.core.array_kernels import mark

        mark(ids, used)
    else:
        for start in range(0, len(ids), _IDS_AT_ONCE):
            used[ids[start : start + _IDS_AT_ONCE].astype(np.intp)] = 1
    return used


def _passages(cells: Texts, budget: int) -> Texts:
    """Cells from all over a part. Of one that is longer than its share of the budget, a passage from anywhere in it."""
    usual = min(len(cells.values) // max(len(cells), 1) + 1, _USUAL_PASSAGE)
    count = min(len(cells), _ROUND_TRIP_TEXTS, budget // usual)
    rows = np.linspace(0, len(cells) - 1, count).astype(np.int64).tolist()
    longest, passages = max(budget // max(count, 1), _USUAL_PASSAGE), []
    for row, place in zip(rows, np.random.default_rng(0).random(len(rows)).tolist(), strict=True):
        start = int(place * max(len(cells[row]) - longest, 0))
        passage = str(cells[row][start : start + longest].data, "utf-8", "ignore")
        if len(cells[row]) > longest and (words := _WHOLE_WORDS.search(passage)):
            passage = words[1]
        passages.append(passage)
    return Texts.of(passages)


def _round_trips(tokenizer: Tokenizer, passages: Texts, by_word: bool) -> Iterator[bool]:
    if by_word:
        ids = encode_by_word(tokenizer, passages)[0]
        passages = with_spaces(Texts.of(" ".join(passage.split()) for passage in passages.strings()))
    else:
        ids = tokenizer.encode_texts(passages)
    return (tokenizer.decode(ids[row]) == passage for row, passage in enumerate(passages.strings()))


def _count_deleted(tokenizer: Tokenizer, cells: Texts, by_word: bool) -> Counter[str]:
    if tokenizer.keeps_characters:
        return Counter()
    from tokenmill.tokenizers.deletions import deleted_characters

    found = deleted_characters(tokenizer, cells)
    return Counter({letter: count for letter, count in found.items() if not (by_word and letter.isspace())})


def _count_multiline(cells: Texts, affixes: str) -> int:
    """The cells that have a newline before their last byte, or are given one."""
    if "\n" in affixes:
        return len(cells)
    places = _places_of([ord("\n")], cells.values)
    rows = np.searchsorted(cells.offsets, places, "right") - 1
    return len(np.unique(rows[places + 1 < cells.offsets[rows + 1]]))


def _count_spelt(tokenizer: Tokenizer, cells: Texts) -> dict[str, int]:
    """How often each special token is spelt, but for the unknown one. Arrays rule out nearly every place first."""
    tokens = [token for token in tokenizer.specials if token.id != tokenizer.unk_id and len(token.content) > 1]
    openings, data = {token.content.encode()[:_WORD] for token in tokens}, cells.values
    places = _places_of(sorted({opening[0] for opening in openings}), data)
    for depth in range(1, _WORD):
        allowed = np.zeros(256, bool)
        for opening in openings:
            allowed[opening[depth] if depth < len(opening) else slice(None)] = True
        places = places[allowed[data[np.minimum(places + depth, len(data) - 1)]]]
    ends = cells.offsets[np.searchsorted(cells.offsets, places, "right")]
    match, view = TokenFinder(tokens).pattern.match, data.data
    found = (match(view, place, end) for place, end in zip(places.tolist(), ends.tolist(), strict=True))
    return {spelling.decode(): count for spelling, count in Counter(one[0] for one in found if one).items()}


def _places_of(wanted: Sequence[int], data: Array) -> Array:
    """Where these bytes are, in no order."""
    if len(data) > _BYTES_AT_ONCE and numba_is_loaded():
        from tokenmill.core.array_kernels import places_of

        found = [places_of(byte, data) for byte in wanted]
    else:
        starts = range(0, len(data), _BYTES_AT_ONCE)
        found = [np.flatnonzero(data[at : at + _BYTES_AT_ONCE] == byte) + at for at in starts for byte in wanted]
    return np.concatenate([np.empty(0, np.int64), *found])
