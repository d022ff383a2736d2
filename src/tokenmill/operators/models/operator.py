"""What the operators that run a model share. Their steps go wherever there is a GPU, all at once."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, FiniteFloat, model_validator

from tokenmill.columns import Column
from tokenmill.engine.part import Part
from tokenmill.engine.performer import Done, Performer
from tokenmill.engine.selection import Threshold
from tokenmill.engine.step import Step
from tokenmill.engine.subset import Select, Subset
from tokenmill.frozen import Frozen
from tokenmill.operators import models
from tokenmill.operators.base import Operation, Operator, joined_texts
from tokenmill.operators.distribution import distribution
from tokenmill.operators.models.reference import ModelRef, ModelSpec, Precision
from tokenmill.report.blocks import Section
from tokenmill.settings import UNLESS_GIVEN, check_bounds
from tokenmill.storage.columns import ArrayColumn, TextColumn
from tokenmill.storage.folder import File
from tokenmill.storage.store import Store


class ModelOperator(Operator):
    """An operator that gives each record a model's value. Under `annotate`, dropped records get one too."""

    version = 1
    stage = "annotate"
    by_part = False
    wants_gpu = True

    model: str = Field(min_length=1)
    revision: str | None = None
    field: str | None = None
    max_tokens: int | None = Field(None, gt=0)
    precision: Annotated[Precision | None, UNLESS_GIVEN] = None
    _found: ModelRef | None = None

    @model_validator(mode="after")
    def _one_way_to_name_fields(self) -> Self:
        if self.field and self.fields:
            raise ValueError("it has both field and fields. Keep one")
        return self

    @property
    def text_fields(self) -> tuple[str, ...] | None:
        return (self.field,) if self.field else self.fields

    @property
    def spec(self) -> ModelSpec:
        return ModelSpec.model_validate(self.model_dump(include=set(ModelSpec.model_fields)))

    def resolve(self, base: str, seed: int) -> Self:
        resolved = self.model_copy()
        resolved._found = models.resolve_model(self.spec, base)
        return resolved

    def row_column(self, name: str) -> Column:
        width = self._found and self._found.width
        return Column(name=name, dtype="float32", shape="fixed" if width else "scalar", width=width)

    def apply(self, use: Operation, parts: Iterable[Part], steps: Performer) -> Iterator[Part]:
        """Starts every step before it returns, so that other stages go on meanwhile."""
        assert self._found is not None
        parts = list(parts)
        subsets = [Done(Subset(), True, frozenset[str]())] * len(parts)
        if use.phase == "process":
            selects = (Select(**part.about(use.name), masks=part.masks, records=part.records) for part in parts)
            subsets = list(steps.all(selects))
        started = steps.start(
            [
                Annotate(
                    **part.about(use.name) | {"after": part.made_by | subset.made_by},
                    spec=self.spec,
                    model=self._found,
                    texts=use.texts(part),
                    subset=subset.result,
                )
                for part, subset in zip(parts, subsets, strict=True)
            ]
        )
        return (self._with_values(use, part, wait()) for part, wait in zip(parts, started, strict=True))

    def _with_values(self, use: Operation, part: Part, done: Done["Scored"]) -> Part:
        column = ArrayColumn(file=done.result.values)
        return replace(part.with_columns({use.key: column}), made_by=part.made_by | done.made_by)


class Score(ModelOperator):
    """A model operator that gives one number for each record. `min` and `max` filter."""

    thresholds = frozenset({"min", "max"})
    logarithmic: ClassVar[bool] = False

    min: FiniteFloat | None = None
    max: FiniteFloat | None = None

    @model_validator(mode="after")
    def _keeps_something(self) -> Self:
        check_bounds(self.min, self.max)
        return self

    def _with_values(self, use: Operation, part: Part, done: Done["Scored"]) -> Part:
        scored = super()._with_values(use, part, done)
        if self.min is None and self.max is None:
            return scored
        mask = Threshold(
            reason=use.name,
            phase=use.phase,
            # The records that it was not given have no score, and other parts may have had a say in which they are.
            local=not use.follows_comparison,
            column=scored.column(use.key, ArrayColumn),
            min=self.min,
            max=self.max,
        )
        return scored.with_mask(mask)

    def section(self, use: Operation, parts: Sequence[Part], tally: Counter[str]) -> Section | None:
        caption = f"{self.kind_name} by {self.model}"
        return distribution(use, parts, (self.min, self.max), caption, log=self.logarithmic)


class Scored(Frozen):
    values: File


class Annotate(Step[Scored]):
    """A model's value for each record of a part, keyed by the text and by the model's content.

    Whoever runs the step sets its `device`.
    """

    stage = "annotate"
    version = 1
    result = Scored
    wants_gpu = True

    spec: ModelSpec
    model: ModelRef
    texts: tuple[TextColumn, ...]
    subset: Subset = Subset()
    device: Literal["cpu", "cuda"] = "cpu"

    def keyed(self) -> dict[str, Any]:
        """Spelt out, because scores are costly and not repeatable to the bit: those in a store must stay valid."""
        key = {
            "libraries": [],
            "spec": self.spec.model_dump(exclude={"model", "revision"}),
            "model": self.model.digest,
            "cells": [column.file.model_dump() for column in self.texts],
        }
        return key | self.subset.model_dump(exclude_none=True)

    def run(self, store: Store) -> Scored:
        texts = joined_texts(self.texts, store)
        values = models.annotate(self.spec, self.model, self.subset.take(texts, store), self.device)
        return Scored(values=store.keep_arrays(values=self.subset.spread_values(values, len(texts), store)))

    def guess(self, store: Store) -> Scored:
        return Scored(values=self.unknown_file())
