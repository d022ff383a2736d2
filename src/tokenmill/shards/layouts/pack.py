"""The layouts that put several documents in a row.

`stream` joins the documents, and cuts them every `length` tokens. `pack` fits whole documents into rows by best-fit
decreasing, and splits a longer one into full rows and a rest.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from tokenmill.core.ragged import Array, Ragged, offsets_of, positions_in
from tokenmill.shards.columns import Column, Rows
from tokenmill.shards.layouts.base import Documents, FixedLayout
from tokenmill.shards.layouts.plan import Plan


class Stream(FixedLayout):
    kind: Literal["stream"] = "stream"

    def plan(self, lengths: Array) -> Plan:
        """Lengths [3, 6] in rows of 4 give `aaab`, `bbbb`, `b`."""
        width = self.length
        bounds = offsets_of(lengths)
        first_row = bounds[:-1] // width
        rows_touched = np.where(lengths > 0, (bounds[1:] - 1) // width - first_row + 1, 0)
        document = np.repeat(np.arange(len(lengths)), rows_touched)
        row = first_row[document] + positions_in(rows_touched)
        begin = np.maximum(bounds[document], row * width)
        end = np.minimum(bounds[document + 1], (row + 1) * width)
        return Plan.of_spans(offsets_of(np.bincount(row)), document, begin - bounds[document], end - begin)


class Pack(FixedLayout):
    separates_documents = True

    kind: Literal["pack"] = "pack"

    def longest_record(self, *, whole: bool) -> int | None:
        return self.length if whole else None

    def plan(self, lengths: Array) -> Plan:
        """Lengths [3, 6, 1, 2] in rows of 4 give `aaac`, `bbbb`, `bbdd`."""
        from tokenmill.shards.layouts.best_fit import best_fit

        width = self.length
        spans = -(-lengths // width)
        document = np.repeat(np.arange(len(lengths)), spans)
        start = positions_in(spans) * width
        length = np.minimum(lengths[document] - start, width)

        longest_first = np.argsort(-length, kind="stable")
        bins = np.empty_like(length)
        bins[longest_first] = best_fit(length[longest_first], width)

        # Bins come in order of their longest span. Rows follow their first span instead, so that a reader who does
        # not shuffle meets the documents roughly in the order of the input, and not from the longest to the shortest.
        _, first_span = np.unique(bins, return_index=True)
        row = np.argsort(np.argsort(first_span))[bins]
        order = np.argsort(row, kind="stable")
        return Plan.of_spans(offsets_of(np.bincount(row)), document[order], start[order], length[order])

    def _describing_columns(self) -> list[Column]:
        return [*super()._describing_columns(), Column(name="document_lengths", dtype="int32", shape="ragged")]

    def rows(self, documents: Documents, plan: Plan, columns: Sequence[Column]) -> Rows:
        lengths = Ragged(plan.length.astype(np.int32), plan.offsets.astype(np.int64))
        return super().rows(documents, plan, columns) | {"document_lengths": lengths}
