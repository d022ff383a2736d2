"""`records`: each record is one row, with every field, even if it has no token."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from tokenmill.core.ragged import Array, Ragged
from tokenmill.shards.columns import Column, Rows
from tokenmill.shards.layouts.base import Documents, Layout
from tokenmill.shards.layouts.plan import Plan


class RecordLayout(Layout):
    """A layout whose rows are records, unpadded."""

    def for_planning(self) -> Layout:
        return Records()

    def plan(self, lengths: Array) -> Plan:
        offsets = np.arange(len(lengths) + 1)
        return Plan.of_spans(offsets, offsets[:-1], np.zeros_like(lengths), lengths)

    def columns(self, fields: Sequence[Column], *, masked: bool) -> tuple[Column, ...]:
        return tuple(fields)

    def rows(self, documents: Documents, plan: Plan, columns: Sequence[Column]) -> Rows:
        return documents.apart(columns)

    def count_tokens(self, rows: Rows, text_fields: Sequence[str]) -> tuple[int, int]:
        texts = (rows[name] for name in text_fields)
        return sum(len(ids.values) for ids in texts if isinstance(ids, Ragged)), 0


class Records(RecordLayout):
    kind: Literal["records"] = "records"
