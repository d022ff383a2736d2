"""`score`: a number for each record from a function of the user's own. `min` and `max` filter."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import FiniteFloat, model_validator

from tokenmill.core.blocks import Section
from tokenmill.core.ragged import Array, Texts
from tokenmill.core.settings import check_bounds
from tokenmill.core.storage.columns import ArrayColumn
from tokenmill.core.storage.store import Store
from tokenmill.engine.part import Part
from tokenmill.engine.performer import Performer
from tokenmill.engine.selection import Threshold
from tokenmill.operators.base import Operation
from tokenmill.operators.distribution import distribution
from tokenmill.operators.functions.calling import as_number
from tokenmill.operators.functions.operator import Called, FunctionOperator


class Score(FunctionOperator):
    check = as_number
    thresholds = frozenset({"min", "max"})

    kind: Literal["score"] = "score"
    min: FiniteFloat | None = None
    max: FiniteFloat | None = None

    @model_validator(mode="after")
    def _keeps_something(self) -> Self:
        check_bounds(self.min, self.max)
        return self

    def keep(self, results: Iterator[Any], records: Array, texts: dict[str, Texts], store: Store) -> Called:
        values = np.full(len(next(iter(texts.values()))), np.nan)
        values[records] = np.fromiter(results, np.float64)
        return Called(values=ArrayColumn(file=store.keep_arrays(values=values)))

    def apply(self, use: Operation, parts: Iterable[Part], steps: Performer) -> Iterator[Part]:
        for part in parts:
            column = self.call_on(use, part, steps).values
            part = part.with_columns({use.key: column})
            if (self.min, self.max) != (None, None):
                bounds: dict[str, Any] = {"min": self.min, "max": self.max, "local": not use.follows_comparison}
                part = part.with_mask(Threshold(reason=use.name, phase=use.phase, column=column, **bounds))
            yield part

    def section(self, use: Operation, parts: Sequence[Part], tally: Counter[str]) -> Section:
        return distribution(use, parts, (self.min, self.max), f"Scores by {self.function}")
