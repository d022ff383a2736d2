"""`length`: keeps records by their number of characters, which are code points."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, Self

from pydantic import NonNegativeInt, model_validator

from tokenmill.core.blocks import Section
from tokenmill.core.ragged import Array, Texts
from tokenmill.core.settings import check_bounds
from tokenmill.engine.facts import count_characters
from tokenmill.engine.part import Part
from tokenmill.engine.performer import Performer
from tokenmill.engine.selection import Threshold
from tokenmill.operators.base import Operation, Operator
from tokenmill.operators.distribution import distribution
from tokenmill.operators.facts import facts_of
from tokenmill.operators.measure import Measure


class Length(Measure):
    version = 1
    thresholds = frozenset({"min", "max"})

    kind: Literal["length"] = "length"
    min: NonNegativeInt | None = None
    max: NonNegativeInt | None = None

    @model_validator(mode="after")
    def _keeps_something(self) -> Self:
        check_bounds(self.min, self.max)
        return self

    @property
    def bounds(self) -> tuple[int | None, int | None]:
        return self.min, self.max

    def section(self, use: Operation, parts: Sequence[Part], tally: Counter[str]) -> Section:
        found = distribution(use, parts, self.bounds, "Characters in a record", log=True)
        return replace(found, title=f"Length: {use.name}" if self.name else "Length")

    def measure(self, texts: Texts) -> Array:
        return count_characters(texts)


class SummedLength(Operator):
    """The length rules of `clean`. They add up the fields' characters, which loading has counted already."""

    version = 1

    min: int | None = None
    max: int | None = None

    def apply(self, use: Operation, parts: Iterable[Part], steps: Performer) -> Iterator[Part]:
        for part in parts:
            column = facts_of(use, part, steps).characters
            yield part.with_mask(Threshold(reason=use.name, phase=use.phase, column=column, min=self.min, max=self.max))
