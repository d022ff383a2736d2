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
from tokenmill.core.storage.texts import TextColumn
from tokenmill.engine.delivery import CLUSTER
from tokenmill.engine.exchange import RECORD, join_rows, make_rows, records_in
from tokenmill.engine.increment import Ending
from tokenmill.engine.part import BYTES
from tokenmill.engine.shuffle import Shuffle
from tokenmill.engine.splits import Precedence
from tokenmill.operators.base import Context, Operator
from tokenmill.operators.columns import Batch, Columns, joined
from tokenmill.operators.comparison import Candidates
from tokenmill.operators.duplicates.removal import Removal
from tokenmill.operators.duplicates.runs import repeated_keys, run_starts
from tokenmill.operators.evidence import Evidence
from tokenmill.operators.sections import edit_blocks

_PLACE = [*RECORD, ("first", "<u4"), ("length", "<u4")]
"""`length` windows from a record's `first` word on. Words are counted through all of its fields."""
_WINDOWS = np.dtype([("key", "<u8"), ("rest", "<u8"), *_PLACE, ("rank", "u1"), ("verdict", "u1")])
"""Rows have the same words if they agree in `key` and `rest`."""
_STAYS, _UNSURE, _LATE = range(3)
_RESULT = np.dtype([*_PLACE, *CLUSTER])
"""The windows that are told are to be removed. A cluster is all that has one anchor."""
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
    version = 2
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

    def rounds(self, shuffle: Shuffle[Candidates]) -> Ending:
        anchors = shuffle.partition(self.stretches, _WINDOWS, by_key=True)
        stretches = shuffle.reduce(self.shared_stretches, _WINDOWS, anchors)
        windows = shuffle.reduce(self.late_windows, _WINDOWS, shuffle.repartition(self.windows, _WINDOWS, stretches))
        return shuffle.route_back(_RESULT, stretches, windows, work=self.results)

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
        """The stretches whose anchor another has too, each with its verdict."""
        rows, is_late = _repeats(rows)
        others = np.flatnonzero(~is_late)
        anchors, records = run_starts(rows["key"][others]), records_in(rows)[others]
        is_shared = np.zeros(len(others), bool)
        is_shared[anchors[records != records[anchors]]] = True
        rows["verdict"][is_late] = _LATE
        rows["verdict"][others[is_shared[anchors]]] = _UNSURE
        return rows

    def windows(self, candidates: Candidates, stretches: Array) -> Array:
        """A row for each window of the unsure stretches."""
        from tokenmill.operators.duplicates.windows import hash_windows

        if not len(unsure := np.compress(stretches["verdict"] == _UNSURE, stretches)):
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
        windows["length"] = 1
        return windows

    def late_windows(self, rows: Array) -> Array:
        rows, is_late = _repeats(rows)
        return np.compress(is_late, rows)

    def results(self, candidates: Candidates, stretches: Array, windows: Array) -> Array:
        """A row for each of a part's stretches, and one for each run of late windows that have one anchor."""
        windows = np.take(windows, np.lexsort((windows["first"], windows["row"])))
        shifts = windows["first"] - np.arange(len(windows))  # equal for windows that follow each other
        starts, lengths = np.unique(run_starts(windows["row"], windows["rest"], shifts), return_counts=True)
        runs = np.take(windows, starts)
        runs["key"], runs["length"], runs["verdict"] = runs["rest"], lengths, _LATE
        rows = join_rows(_WINDOWS, [stretches, runs])
        place = {name: rows[name] for name, _ in _PLACE}
        return make_rows(_RESULT, len(rows), cluster=rows["key"], is_told=rows["verdict"] == _LATE, **place)

    def remove(self, batch: Batch, places: Mapping[str, Array]) -> tuple[Sequence[Texts], Array]:
        from tokenmill.operators.duplicates.windows import without_words

        rows, firsts, stops = self._spans(places)
        spans = np.stack([np.searchsorted(batch.rows, rows), firsts, stops], axis=1)
        passed = np.zeros(len(batch), np.int64)
        return [without_words(texts, spans, passed) for texts in batch.fields], spans[:, 0]

    def _spans(self, windows: Mapping[str, Array]) -> tuple[Array, Array, Array]:
        """The row, first word and end of each passage that some windows make, wherever they overlap or touch."""
        firsts = windows["row"].astype(np.int64) << 32 | windows["first"]
        order = np.argsort(firsts)
        firsts = firsts[order]
        stops = np.maximum.accumulate(firsts + windows["length"][order] + self.min_words - 1)
        is_gap = np.ones(len(firsts) + 1, bool)
        is_gap[1:-1] = firsts[1:] > stops[:-1]
        rows, firsts = np.divmod(firsts[is_gap[:-1]], 1 << 32)
        return rows, firsts, stops[is_gap[1:]] % (1 << 32)

    def section(self, evidence: Evidence) -> Section:
        return Section(evidence.section_key, f"Repeated passages: {evidence.name}", edit_blocks(evidence))


def _repeats(rows: Array) -> tuple[Array, Array]:
    """The rows whose key another has too, sorted, and True for each whose words an earlier record has."""
    rows = np.take(rows, repeated_keys(rows["key"]))
    rows = np.take(rows, np.lexsort((rows["rank"], rows["rest"], rows["key"])))
    records = records_in(rows)
    return rows, records != records[run_starts(rows["key"], rows["rest"])]
