"""`length`: keeps records by their number of characters, which are code points."""

from typing import Literal, Self

from pydantic import NonNegativeInt, model_validator

from tokenmill.core.blocks import Section
from tokenmill.core.hashing import count_characters
from tokenmill.core.settings import check_bounds
from tokenmill.operators.base import Operator
from tokenmill.operators.columns import EMPTIED, VALUE, Batch, Columns, Rule
from tokenmill.operators.evidence import Evidence
from tokenmill.operators.hash_text import CHARACTERS, HashText
from tokenmill.operators.sections import distribution


class Length(Operator):
    version = 1
    thresholds = frozenset({"min", "max"})

    kind: Literal["length"] = "length"
    min: NonNegativeInt | None = None
    max: NonNegativeInt | None = None

    @model_validator(mode="after")
    def _keeps_something(self) -> Self:
        check_bounds(self.min, self.max)
        return self

    def compute(self, batch: Batch) -> Columns:
        return {VALUE: count_characters(batch.text)}

    def rules(self) -> list[Rule]:
        return [Rule(min=self.min, max=self.max)]

    def section(self, evidence: Evidence) -> Section:
        title = f"Length: {self.name}" if self.name else "Length"
        return Section(evidence.section_key, title, distribution(evidence, "Characters in a record", log=True))


class SummedLength(Operator):
    """The length rules of `clean`. They go by the sum of the fields' characters, which loading has counted already."""

    version = 1

    min: int | None = None
    max: int | None = None

    def helpers(self) -> list[Operator]:
        return [HashText()]

    def writes(self) -> tuple[()]:
        return ()

    def rules(self) -> list[Rule]:
        return [Rule(CHARACTERS, min=self.min, max=self.max)]


class Emptied(Operator):
    """Follows each operator that rewrites, and drops the records of which that has left a field only white space."""

    version = 1

    by: str
    """That operator's name."""

    def writes(self) -> tuple[()]:
        return ()

    def rules(self) -> list[Rule]:
        return [Rule(self.by + EMPTIED, max=0, shows_value=False)]
