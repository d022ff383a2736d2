"""`records` and `buckets`: each document is one row, even an empty one."""

import numpy as np

from tokenmill.layouts.plan import Plan
from tokenmill.ragged import Array
from tokenmill.recipe.layouts import Buckets, Records


def plan_records(layout: Records | Buckets, lengths: Array) -> Plan:
    offsets = np.arange(len(lengths) + 1)
    return Plan.of_spans(offsets, offsets[:-1], np.zeros_like(lengths), lengths)
