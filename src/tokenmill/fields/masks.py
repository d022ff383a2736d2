"""A loss mask that the data decides: spans of each record's ids, and the rule that says which are learnt.

With 10 ids, the spans 2 to 4 and 7 to 9, and `cut` 8, a record keeps 4 ids, marked 0 0 1 1.
"""

from typing import Literal

import numpy as np

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, Ragged, offsets_of
from tokenmill.core.storage.columns import ArrayColumn, RaggedColumn
from tokenmill.core.storage.store import Store

COUNTED = (
    *("system", "user", "assistant", "tool", "tool_calls", "tools"),
    *("reasoning", "reasoning_left_out", "text_left_out"),
    *("empty_answers", "unanswered"),
)
"""A conversation's messages by role, its calls, and whether its tools were rendered. Then its answers whose reasoning
the template prints or leaves out, and whose text beside a call it leaves out. Then its answers that say nothing, and
whether it ends with a user's message.
"""


class LossMask(Frozen):
    """`spans` has a start and a stop for each span. A record longer than `cut` ends with its last span that fits.

    A conversation has a row of `counts`, with each of COUNTED, for the messages up to the end of each of its spans,
    and then one for the rest.
    """

    spans: RaggedColumn
    learnt: Literal["spans", "last", "all"] = "spans"
    cut: int | None = None
    counts: ArrayColumn | None = None

    def kept(self, lengths: Array, store: Store) -> Array:
        """How many ids of each record stay."""
        if self.cut is None:
            return lengths
        rows, _, stops = self._read(store)
        fitting = np.zeros_like(lengths)
        np.maximum.at(fitting, rows, np.where(stops <= self.cut, stops, 0))
        return np.where(lengths > self.cut, fitting, lengths)

    def learnt_spans(self, kept: Array, store: Store) -> tuple[Array, Array, Array]:
        """Their records, starts and stops. If a cut took the last span, an earlier one does not take its place."""
        if self.learnt == "all":
            return np.arange(len(kept)), np.zeros_like(kept), kept
        rows, starts, stops = self._read(store)
        stays = stops <= kept[rows]
        if self.learnt == "last":
            stays &= np.diff(rows, append=len(kept)) > 0
        return rows[stays], starts[stays], stops[stays]

    def marks(self, kept: Array, store: Store) -> Ragged:
        """A 1 for each id that is learnt, and a 0 for each other that stays."""
        rows, starts, stops = self.learnt_spans(kept, store)
        offsets = offsets_of(kept)
        bounds = np.column_stack([offsets[rows] + starts, offsets[rows] + stops]).ravel()
        runs = np.diff(np.maximum.accumulate(bounds), prepend=0, append=offsets[-1])  # two spans may share a token
        return Ragged(np.repeat((np.arange(len(runs)) % 2).astype(np.uint8), runs), offsets)

    def count_messages(self, lengths: Array, records: Array, store: Store) -> dict[str, int]:
        """What stays of some conversations: each of COUNTED, the `turns` that are learnt, and how many were `cut`."""
        assert self.counts is not None
        kept, is_chosen = self.kept(lengths, store), np.zeros(len(lengths), bool)
        is_chosen[records] = True
        rows, _, stops = self._read(store)
        stays = np.insert(is_chosen & (kept == lengths), rows, is_chosen[rows] & (stops <= kept[rows]))
        counts = dict(zip(COUNTED, self.counts.read(store)[stays].sum(axis=0).tolist(), strict=True))
        counts["cut"] = int(np.count_nonzero(is_chosen & (kept < lengths)))
        if self.learnt != "all":
            rows, starts, stops = self.learnt_spans(kept, store)
            counts["turns"] = int(np.count_nonzero(is_chosen[rows] & (starts < stops)))
        return counts

    def _read(self, store: Store) -> tuple[Array, Array, Array]:
        spans = self.spans.read(store)
        starts, stops = spans.values.astype(np.int64).reshape(-1, 2).T
        return np.repeat(np.arange(len(spans)), spans.lengths // 2), starts, stops
