"""Layouts: the lengths of documents in, a plan of rows out. They never look at a token."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tokenmill.layouts.buckets import bucket_starts
from tokenmill.layouts.pack import plan_pack
from tokenmill.layouts.plan import Plan, gather
from tokenmill.layouts.records import plan_records
from tokenmill.layouts.stream import plan_stream
from tokenmill.layouts.windows import plan_windows
from tokenmill.ragged import Array
from tokenmill.recipe.layouts import Layout

__all__ = ["Plan", "bucket_starts", "gather", "plan_rows"]

_PLANNERS: dict[str, Callable[[Any, Array], Plan]] = {
    "stream": plan_stream,
    "windows": plan_windows,
    "pack": plan_pack,
    "records": plan_records,
    "buckets": plan_records,
}


def plan_rows(layout: Layout, lengths: Array) -> Plan:
    """The rows that documents of these lengths make. A length includes the document's end token."""
    return _PLANNERS[layout.kind](layout, np.asarray(lengths, np.int64))
