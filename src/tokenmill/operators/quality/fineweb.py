"""`fineweb`: drops texts whose lines are unfinished, short, repeated or a list (Penedo et al. 2024)."""

from typing import Any, Literal

import numpy as np
from pydantic import Field

from tokenmill.core.ragged import Array, Texts
from tokenmill.operators.quality.fineweb2 import Published
from tokenmill.operators.quality.rule_set import Limit, QualityRule, RuleSet, Share
from tokenmill.operators.quality.splitters import ENGLISH, Splitter


class Fineweb(RuleSet):
    version = 2
    thresholds = frozenset({"line_punct_thr", "short_line_thr", "char_duplicates_ratio", "new_line_ratio"})
    fineweb2 = Published(("line_punct_thr", "new_line_ratio"), {"short_line_thr": None, "char_duplicates_ratio": 0.1})

    kind: Literal["fineweb"] = "fineweb"
    line_punct_thr: Share = 0.12
    line_punct_exclude_zero: bool = False
    short_line_thr: Share = 0.67
    short_line_length: int = Field(30, ge=0, lt=2**63)
    char_duplicates_ratio: Share = 0.01
    new_line_ratio: Limit = 0.3

    def all_rules(self) -> list[QualityRule]:
        def rule(name: str, setting: str, **bound: Any) -> QualityRule:
            return QualityRule(f".{name}", name=name, setting=setting, **bound)

        return [
            QualityRule(".empty", name="empty", min=1),
            rule("line_punct_ratio", "line_punct_thr", min=self.line_punct_thr, needs_english=True),
            rule("short_line_ratio", "short_line_thr", max=self.short_line_thr),
            rule("char_dup_ratio", "char_duplicates_ratio", max=self.char_duplicates_ratio),
            rule("list_ratio", "new_line_ratio", max=self.new_line_ratio),
        ]

    def measure(self, texts: Texts, splitter: Splitter = ENGLISH) -> dict[str, Array]:
        from tokenmill.operators.quality.quality import measure_fineweb

        values = measure_fineweb(texts, splitter, self.short_line_length)
        if self.line_punct_exclude_zero:
            values["line_punct_ratio"][values["line_punct_ratio"] == 0] = np.inf
        return values
