"""`span_dedup`: removes every window of `min_words` words that an earlier record has, as a suffix array would find it.

It sends far fewer keys than there are windows, in two rounds. `windows.py` has the terms.

1. Each stretch is sent to the bucket of its anchor. If an earlier record has the very same stretch, all its windows go.
   If other records have the anchor only in other stretches, it is *unsure*: it lies where a repeat starts or ends.
2. Only the windows of those are sent one by one.

Equal windows have equal anchors, so none is missed.
"""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from tokenmill.core.blocks import Section
from tokenmill.core.ragged import Array, Texts, positions_in
from tokenmill.core.storage.columns import TextColumn
from tokenmill.engine.exchange import join_rows, make_rows
from tokenmill.engine.group import Collection
from tokenmill.engine.part import BYTES
from tokenmill.engine.shuffle import RECORD, Delivery, Shuffle
from tokenmill.engine.splits import Precedence
from tokenmill.operators.base import Context, Operator
from tokenmill.operators.columns import Batch, Columns, joined
from tokenmill.operators.comparison import Candidates
from tokenmill.operators.duplicates.removal import Removal
from tokenmill.operators.duplicates.runs import repeated_keys, run_starts
from tokenmill.operators.evidence import Evidence
from tokenmill.operators.sections import edit_blocks

_WINDOWS = np.dtype(
    [("key", "<u8"), ("rest", "<u8"), *RECORD, ("first", "<u4"), ("length", "<u4"), ("rank", "u1"), ("is_unsure", "?")]
)
"""`length` windows from a record's `first` word on. Rows have the same words if they agree in `key` and `rest`."""
_SPAN = np.dtype([*RECORD, ("first", "<u4"), ("stop", "<u4")])
"""Words to remove. They are counted through all of a record's fields."""
_STRETCHES = ".stretches"
_RANKS = np.argsort([Precedence.RESERVED, Precedence.DRAWN, Precedence.TRAIN])
"""For each precedence, when its records come. Train is last, since a held-out record that was cut would be no fair
sample, and one that kept a passage of train's would be no fair test."""
_MOST_BYTES_PER_KEY = 32
"""Prose has fewer stretches than that. It leaves a bucket room for a second round with a key for every word."""


class FindStretches(Operator):
    version = 1

    min_words: int

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"unicode": unicodedata.unidata_version}

    def writes(self) -> list[str]:
        return [_STRETCHES]

    def compute(self, batch: Batch) -> Columns:
        from tokenmill.operators.duplicates.windows import stretches_of

        return {_STRETCHES: stretches_of(batch.text, self.min_words)}


class SpanDedup(Removal):
    version = 1
    thresholds = frozenset({"min_words"})  # `compute` only removes the words that it is told to
    passes = 6

    kind: Literal["span_dedup"] = "span_dedup"
    min_words: int = Field(50, ge=1, le=1000)
    _text_columns: tuple[str, ...] = ()

    def resolve(self, context: Context) -> Self:
        resolved = self.model_copy()
        resolved._text_columns = context.fields
        return resolved

    def helpers(self) -> list[Operator]:
        return [FindStretches(min_words=self.min_words), *super().helpers()]

    def count_keys(self, totals: Mapping[str, int]) -> float:
        return totals[BYTES] / min(self.min_words + 3, _MOST_BYTES_PER_KEY)

    def compare(self, shuffle: Shuffle[Candidates]) -> Collection[Delivery]:
        stretches = shuffle.reduce(self.shared_stretches, _WINDOWS, shuffle.partition(self.stretches, _WINDOWS))
        windows = shuffle.reduce(self.late_windows, _WINDOWS, shuffle.repartition(self.windows, _WINDOWS, stretches))
        return shuffle.route_back(_SPAN, stretches, windows, work=self.spans)

    def stretches(self, candidates: Candidates) -> Array:
        from tokenmill.operators.duplicates.windows import STRETCH_WIDTH

        found = candidates.read(_STRETCHES)
        anchor, whole, place = found.values.reshape(-1, STRETCH_WIDTH).T
        counts = found.lengths // STRETCH_WIDTH
        row, rank = np.repeat(candidates.rows, counts), np.repeat(_RANKS[candidates.precedence], counts)
        anchor = anchor ^ np.repeat(candidates.classes, counts)
        first, length = np.divmod(place, 1 << 32)
        return make_rows(_WINDOWS, len(row), key=anchor, rest=whole, row=row, first=first, length=length, rank=rank)

    def shared_stretches(self, rows: Array) -> Array:
        """The stretches that an earlier record has, and those that are unsure."""
        rows, is_late = _repeats(rows)
        others = np.flatnonzero(~is_late)
        anchors, records = run_starts(rows["key"][others]), _records(rows)[others]
        is_shared = np.zeros(len(others), bool)
        is_shared[anchors[records != records[anchors]]] = True
        rows["is_unsure"][others] = is_shared[anchors]
        return np.compress(is_late | rows["is_unsure"], rows)

    def windows(self, candidates: Candidates, stretches: Array) -> Array:
        """A row for each window of the unsure stretches."""
        from tokenmill.operators.duplicates.windows import hash_windows

        if not len(unsure := np.compress(stretches["is_unsure"], stretches)):
            return unsure
        unsure = np.take(unsure, np.lexsort((unsure["first"], unsure["row"])))
        rows, places = np.unique(unsure["row"], return_inverse=True)
        columns = (candidates.part.column(name, TextColumn) for name in self._text_columns)
        texts = joined([column.read(candidates.store).take(rows) for column in columns])
        spans = np.stack([places, unsure["first"], unsure["length"]], axis=1)
        windows = np.repeat(unsure, spans[:, 2])
        windows["rest"] = windows["key"]
        windows["key"] = hash_windows(texts, spans, self.min_words)
        windows["first"] = windows["first"] + positions_in(spans[:, 2])
        windows["length"], windows["is_unsure"] = 1, False
        return windows

    def late_windows(self, rows: Array) -> Array:
        rows, is_late = _repeats(rows)
        return np.compress(is_late, rows)

    def spans(self, candidates: Candidates, stretches: Array, windows: Array) -> Array:
        """A part's late windows, joined wherever they overlap or touch."""
        late = join_rows(_WINDOWS, [np.compress(~stretches["is_unsure"], stretches), windows])
        firsts = late["row"].astype(np.int64) << 32 | late["first"]
        order = np.argsort(firsts)
        firsts = firsts[order]
        stops = np.maximum.accumulate(firsts + late["length"][order] + self.min_words - 1)
        is_gap = np.ones(len(late) + 1, bool)
        is_gap[1:-1] = firsts[1:] > stops[:-1]
        (row, first), stop = np.divmod(firsts[is_gap[:-1]], 1 << 32), stops[is_gap[1:]] % (1 << 32)
        return make_rows(_SPAN, len(row), part=late["part"][:1], row=row, first=first, stop=stop)

    def remove(self, batch: Batch, places: Mapping[str, Array]) -> tuple[Sequence[Texts], Array]:
        from tokenmill.operators.duplicates.windows import without_words

        spans = np.stack([np.searchsorted(batch.rows, places["row"]), places["first"], places["stop"]], axis=1)
        passed = np.zeros(len(batch), np.int64)
        return [without_words(texts, spans, passed) for texts in batch.fields], spans[:, 0]

    def section(self, evidence: Evidence) -> Section:
        return Section(evidence.section_key, f"Repeated passages: {evidence.name}", edit_blocks(evidence))


def _records(rows: Array) -> Array:
    records: Array = rows["part"].astype(np.int64) << 32 | rows["row"]
    return records


def _repeats(rows: Array) -> tuple[Array, Array]:
    """The rows whose key another has too, sorted, and True for each whose words an earlier record has."""
    rows = np.take(rows, repeated_keys(rows["key"]))
    rows = np.take(rows, np.lexsort((rows["rank"], rows["rest"], rows["key"])))
    records = _records(rows)
    return rows, records != records[run_starts(rows["key"], rows["rest"])]
