"""BPE encoding. A text is cut at its added tokens, into pretokens, and at seams. Only what the cache lacks is merged.

Some pretokens are *whole*: one token, whatever the merges say. An added token is one, since its spelling is a pretoken
only where it was found.
"""

from typing import Any

import numpy as np

from tokenmill.core.kernels import get, inlined, kernel, put, read_only, store64
from tokenmill.core.ragged import Array, Ragged, Texts, id_dtype
from tokenmill.tokenizers.automaton import Automaton
from tokenmill.tokenizers.bpe.kernels.merge import Tables, Work, merge_pretoken, merge_tables, work_arrays
from tokenmill.tokenizers.bpe.kernels.seams import cut_at_seams, may_have_seams, seam_table
from tokenmill.tokenizers.bpe.model import BpeModel
from tokenmill.tokenizers.bpe.splits import automaton
from tokenmill.tokenizers.kernels.cache import BATCH, SLACK, Cache, fetch, holds, recall, recall_run, remember
from tokenmill.tokenizers.kernels.encoder import Encoder
from tokenmill.tokenizers.kernels.pretokens import SPARE_STARTS, cut
from tokenmill.tokenizers.kernels.trie import Spellings, find_spelling, longest_at, spellings_of


class BpeEncoder(Encoder):
    def __init__(self, model: BpeModel, dtype: np.dtype[Any] | None = None) -> None:
        super().__init__(dtype or id_dtype(len(model.spellings)))
        tables = merge_tables(model)
        whole = {**(_unreachable(model.spellings, tables) if model.whole_first else {}), **model.added}
        found = spellings_of(model.added), spellings_of(whole)
        self._tables = (self._dtype.itemsize, automaton(model.stages), *found, seam_table(model, whole), tables)

    def _scratch(self, longest: int) -> tuple[Array, ...]:
        return *np.empty((2, longest + SPARE_STARTS), np.int64), *work_arrays(longest)

    def _encode(self, data: Array, offsets: Array, out: Array, ends: Array, cache: Cache, scratch: Any) -> int:
        return _encode(data, offsets, out, ends, *self._tables, cache, scratch[0], scratch[1], scratch[2:])


def _unreachable(spellings: Texts, tables: Tables) -> dict[bytes, int]:
    """The tokens that the merges do not make from their own bytes."""
    given = read_only(spellings.values, np.uint8), read_only(spellings.offsets, np.int64)
    out, ends = np.zeros(4 * len(spellings.values) + SLACK, np.uint8), np.zeros(len(spellings) + 1, np.int64)
    _merge_each(*given, tables, work_arrays(int(spellings.lengths.max())), out, ends)
    merged = Ragged(out.view(np.uint32), ends // 4)
    made = (merged.lengths == 1) & (merged.values[merged.offsets[:-1]] == np.arange(len(merged)))
    return {spellings[token].tobytes(): token for token in np.flatnonzero(~made & (spellings.lengths > 0)).tolist()}


@kernel
def _merge_each(data: Array, offsets: Array, tables: Tables, work: Work, out: Array, ends: Array) -> None:
    for row in range(len(offsets) - 1):
        start, size = get(offsets, row), get(offsets, row + 1) - get(offsets, row)
        put(ends, row + 1, merge_pretoken(data, start, size, tables, work, out, get(ends, row), 4))


@kernel
def _cut_text(data: Array, at: int, stop: int, splitter: Automaton, added: Spellings, starts: Array) -> int:
    count = 0
    while at < stop:
        first, last = find_spelling(added, data, at, stop)
        count = cut(data, at, first, splitter, starts, count) + (last > first)
        put(starts, count, last)
        at = last
    return count


@inlined
def _encode_pretoken(
    data: Array, start: int, stop: int, whole: Spellings, tables: Tables, work: Work, out: Array, end: int, width: int
) -> int:
    token, reach = longest_at(whole, data, start, stop)
    if reach < stop:
        return merge_pretoken(data, start, stop - start, tables, work, out, end, width)
    store64(out, end, token)
    return end + width


@kernel
def _encode(
    data: Array, offsets: Array, out: Array, ends: Array,
    width: int, splitter: Automaton, added: Spellings, whole: Spellings, seams: Array, tables: Tables,
    cache: Cache, pretokens: Array, starts: Array, work: Work,
) -> int:  # fmt: skip
    end = 0
    put(ends, 0, 0)
    for row in range(len(offsets) - 1):
        begin, finish = get(offsets, row), get(offsets, row + 1)
        if may_have_seams(data, begin, finish):
            count = _cut_text(data, begin, finish, splitter, added, pretokens)
            count = cut_at_seams(data, pretokens, count, seams, starts)
        else:
            count = _cut_text(data, begin, finish, splitter, added, starts)
        for done in range(0, count, BATCH):
            items = min(BATCH, count - done)
            fetch(cache, data, starts, done, items)
            item, end = recall_run(cache, 0, items, out, end)
            while item < items:
                start, stop = get(starts, done + item), get(starts, done + item + 1)
                if holds(cache, item, data, start):
                    end = recall(cache, item, out, end)
                else:
                    first, end = end, _encode_pretoken(data, start, stop, whole, tables, work, out, end, width)
                    remember(cache, item, data, start, stop - start, out, first, end)
                item, end = recall_run(cache, item + 1, items, out, end)
        put(ends, row + 1, end // width)
    return end
