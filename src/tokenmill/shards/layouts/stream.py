"""`stream`: the documents joined, and cut every `length` tokens."""

from typing import Literal

import numpy as np

from tokenmill.core.ragged import Array, offsets_of, positions_in
from tokenmill.shards.layouts.base import FixedLayout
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
