"""`windows`: each row is one window of one document.

Documents go in consecutive groups of `lanes`, the last completed with empty ones. A group takes as many steps as its
longest document needs, and each step is one row for every lane, so row r is continued by row r + lanes.
A lane whose document has ended is kept in step by a filler: a row with no spans.
"""

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from tokenmill.core.ragged import Array, offsets_of, positions_in
from tokenmill.shards.layouts.base import FixedLayout
from tokenmill.shards.layouts.plan import Plan


class Windows(FixedLayout):
    kind: Literal["windows"] = "windows"
    stride: int | None = Field(None, gt=0)
    tail: Literal["pad", "overlap"] = "pad"
    lanes: int = Field(1, gt=0, le=2**16)

    @model_validator(mode="after")
    def _skips_nothing(self) -> Self:
        if self.stride is not None and self.stride > self.length:
            raise ValueError(f"a stride of {self.stride} would skip tokens. Make it at most the length, {self.length}")
        return self

    @property
    def lane_count(self) -> int:
        return self.lanes

    @property
    def repeats_tokens(self) -> bool:
        return self.tail == "overlap" or self.stride not in (None, self.length)

    def plan(self, lengths: Array) -> Plan:
        """Tokens 1 to 6 in windows of 4 give `1234`, `56`; with `tail: overlap`, `1234`, `3456`."""
        width, lanes = self.length, self.lanes
        stride = self.stride or width
        by_group = np.pad(lengths, (0, -len(lengths) % lanes)).reshape(-1, lanes)
        longest = by_group.max(axis=1)
        last_start = np.maximum(longest - width, 0)
        steps = np.where(longest > 0, 1 + -(-last_start // stride), 0)

        group, step = np.repeat(np.arange(len(steps)), steps), positions_in(steps)
        start = step * stride
        seen = np.where(step > 0, start - stride + width, 0)
        if self.tail == "overlap":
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
