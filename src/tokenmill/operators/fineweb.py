"""`fineweb`: drops texts whose lines are unfinished, short, repeated or a list (Penedo et al. 2024)."""

from typing import Literal

import numpy as np
from pydantic import Field

from tokenmill.core.ragged import Array, Texts
from tokenmill.operators.rules.operator import Limit, Rule, RuleSet, Share


class Fineweb(RuleSet):
    version = 1
    thresholds = frozenset({"line_punct_thr", "short_line_thr", "char_duplicates_ratio", "new_line_ratio"})

    kind: Literal["fineweb"] = "fineweb"
    line_punct_thr: Share = 0.12
    line_punct_exclude_zero: bool = False
    short_line_thr: Share = 0.67
    short_line_length: int = Field(30, ge=0, lt=2**63)
    char_duplicates_ratio: Share = 0.01
    new_line_ratio: Limit = 0.3

    def rules(self) -> list[Rule]:
        return [
            Rule("empty", None, "empty", min=1),
            Rule("line_punct_ratio", "line_punct_thr", "line_punct_ratio", min=self.line_punct_thr),
            Rule("short_line_ratio", "short_line_thr", "short_line_ratio", max=self.short_line_thr),
            Rule("char_dup_ratio", "char_duplicates_ratio", "char_dup_ratio", max=self.char_duplicates_ratio),
            Rule("list_ratio", "new_line_ratio", "list_ratio", max=self.new_line_ratio),
        ]

    def measure(self, texts: Texts) -> dict[str, Array]:
        from tokenmill.operators.rules.quality import measure_fineweb

        values = measure_fineweb(texts, self.short_line_length)
        if self.line_punct_exclude_zero:
            values["line_punct_ratio"][values["line_punct_ratio"] == 0] = np.inf
        return values
