"""`windows`: each row is one window of one document.

Documents go in consecutive groups of `lanes`, the last completed with empty ones. A group takes as many steps as its
longest document needs, and each step is one row for every lane, so row r is continued by row r + lanes.
A lane whose document has ended holds its place with a filler: a row with no spans.
"""

import numpy as np

from tokenmill.layouts.plan import Plan
from tokenmill.ragged import Array, offsets_of, positions_in
from tokenmill.recipe.layouts import Windows


def plan_windows(layout: Windows, lengths: Array) -> Plan:
    """Tokens 1 to 6 in windows of 4 give `1234`, `56`; with `tail: overlap`, `1234`, `3456`."""
    width, lanes = layout.length, layout.lanes
    stride = layout.stride or width
    by_group = np.pad(lengths, (0, -len(lengths) % lanes)).reshape(-1, lanes)
    longest = by_group.max(axis=1)
    last_start = np.maximum(longest - width, 0)
    steps = np.where(longest > 0, 1 + -(-last_start // stride), 0)

    group, step = np.repeat(np.arange(len(steps)), steps), positions_in(steps)
    start = step * stride
    seen = np.where(step > 0, start - stride + width, 0)
    if layout.tail == "overlap":
        start = np.minimum(start, last_start[group])

    length = np.clip(by_group[group] - start[:, None], 0, width)
    repeated = np.minimum((seen - start)[:, None], length)
    real = length.reshape(-1) > 0
    return Plan(
        offsets=offsets_of(real),
        document=(group[:, None] * lanes + np.arange(lanes)).reshape(-1)[real],
        start=np.repeat(start, lanes)[real],
        length=length.reshape(-1)[real],
        repeated=repeated.reshape(-1),
        groups=offsets_of(steps[steps > 0] * lanes) if lanes > 1 else np.zeros(0, np.int64),
    )
