"""`where`: keeps the records whose cell in a column passes some tests, or is among the highest or the lowest."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from tokenmill.core.blocks import Block, Quoted, Section, Table
from tokenmill.core.display import plural, shorten
from tokenmill.core.settings import SourceColumn
from tokenmill.operators.base import Operator
from tokenmill.operators.cells import CLASS, classes_of
from tokenmill.operators.columns import CUT, MEETS, OUTRANKED, VALUE, Batch, Cell, Columns, Ranking, Rule
from tokenmill.operators.condition import Condition
from tokenmill.operators.evidence import Evidence, Passage, Tally
from tokenmill.operators.sections import distribution, drop_blocks

_VALUES_SHOWN = 8
_VALUES_COUNTED = 100_000
_CUT = "cut "


class Where(Operator, Condition):
    version = 2
    thresholds = frozenset({"min", "max", "top", "bottom"})
    measures = ()

    kind: Literal["where"] = "where"
    top: float | None = Field(None, gt=0, le=1)
    bottom: float | None = Field(None, gt=0, le=1)
    by: SourceColumn | None = None

    @model_validator(mode="after")
    def _ranks_or_tests(self) -> Self:
        tests = [self.min, self.max, self.among, self.not_in, self.matches, self.top, self.bottom]
        if self.ranking() and tests.count(None) < len(tests) - 1:
            raise ValueError("top or bottom needs a `where` of its own, since it matters which test comes first")
        if self.by is not None and not self.ranking():
            raise ValueError("by is for top and bottom. Give one of those, or remove it")
        return self

    def ranking(self) -> Ranking | None:
        return Ranking(share, highest_first=bool(self.top)) if (share := self.top or self.bottom) else None

    @cached_property
    def bounds(self) -> tuple[float | None, float | None]:
        return (-math.inf, math.inf) if self.ranking() else super().bounds

    @property
    def _by(self) -> list[Cell]:
        return [] if self.by is None else [Cell(self.by, required=True, key="by")]

    def reads(self) -> list[Cell]:
        return [Cell(self.column, required=True), *self._by]

    def writes(self) -> list[str]:
        return [VALUE, CLASS] if self._by else [VALUE]

    def skips_dropped(self) -> bool:
        return self.can_fail

    def compute(self, batch: Batch) -> Columns:
        classes = {CLASS: classes_of(batch[self._by[0]])} if self._by else {}
        return {VALUE: self.values(batch), **classes}

    def rules(self) -> list[Rule]:
        low, high = self.bounds
        return [Rule(OUTRANKED, max=0, is_quota=True) if self.ranking() else Rule(min=low, max=high)]

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | self.details()

    def tally(self, passage: Passage) -> Tally:
        """It has an entry for each cut that is one of this part's records."""
        tally = Tally()
        for row, ranked, kept in passage.read(CUT).tolist() if self.ranking() else ():
            cell = "".join(passage.read(cell).string(row) for cell in self._by)
            tally[_CUT + json.dumps([cell, ranked, kept, float(passage.read()[row])])] = 1
        return tally

    def section(self, evidence: Evidence) -> Section:
        blocks: Sequence[Block] = ()
        if self.bounds != (None, None):
            blocks = distribution(evidence, f"The column {self.column}")
        if not blocks:
            _, *samples = drop_blocks(evidence, "")
            blocks = [self._commonest(evidence), *samples]
        cuts = [self._cuts(evidence)] if self.ranking() else []
        return Section(evidence.section_key, f"Column: {evidence.name}", [*cuts, *blocks])

    def _cuts(self, evidence: Evidence) -> Table:
        cuts = sorted(json.loads(key.removeprefix(_CUT)) for key in evidence.tally if key.startswith(_CUT))
        rows = [
            (Quoted(shorten(cell or "all", 120)), ranked, kept, repr(value).removesuffix(".0"))
            for cell, ranked, kept, value in sorted(cuts, key=lambda cut: -cut[1])
        ]
        caption = f"The {'lowest' if self.top else 'highest'} {self.column} that is kept"
        caption += f", for the commonest values of {self.by}." if self._by else "."
        return Table(["Records", "ranked", "kept", "value at the cut"], rows, caption)

    def _commonest(self, evidence: Evidence) -> Table:
        counts, sampled = Counter[tuple[str, str]](), evidence.for_chart()
        for passage in sampled:
            cells, dropped = passage.read(Cell(self.column)), set(passage.dropped(evidence.name))
            rows = passage.reaching()[: _VALUES_COUNTED // len(sampled)].tolist()
            counts.update((cells.string(row), "dropped" if row in dropped else "kept") for row in rows)
        commonest = sorted(counts.items(), key=lambda item: (-item[1], item[0][1]))[:_VALUES_SHOWN]  # dropped first
        lines = [(Quoted(shorten(cell, 120)), fate, count) for (cell, fate), count in commonest]
        caption = f"The commonest cells of {self.column}, in {plural(counts.total(), 'record')}."
        return Table(["Cell", "is", "records"], lines, caption)


class Meets(Operator):
    """Marks the records that meet another operator's `when`."""

    version = 1
    stage = None
    cheap = True

    condition: Condition

    def reads(self) -> list[Cell]:
        return [Cell(self.condition.column, required=True, key="when.column")]

    def writes(self) -> list[str]:
        return [MEETS]

    def skips_dropped(self) -> bool:
        return self.condition.can_fail

    def compute(self, batch: Batch) -> Columns:
        values, (low, high) = self.condition.values(batch), self.condition.bounds
        return {MEETS: (values >= (-np.inf if low is None else low)) & (values <= (np.inf if high is None else high))}

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | self.condition.details()
