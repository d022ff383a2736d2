"""What the operators that run a model share. Their steps go wherever there is a GPU."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, Self

from pydantic import Field, FiniteFloat, model_validator

from tokenmill.core.blocks import Section
from tokenmill.core.settings import check_bounds
from tokenmill.core.storage.columns import ArrayColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine.bundles import Worked
from tokenmill.engine.exchange import Findings
from tokenmill.engine.group import Group
from tokenmill.engine.part import Part
from tokenmill.engine.performer import Done, Pending, Performer, made_by
from tokenmill.engine.selection import Threshold
from tokenmill.engine.subset import Subset
from tokenmill.operators import models
from tokenmill.operators.base import Operation
from tokenmill.operators.corpus import CorpusOperator
from tokenmill.operators.distribution import distribution
from tokenmill.operators.models.reference import ModelRef, ModelSpec, Precision
from tokenmill.operators.models.steps import Annotate, AnnotateGroup, Scored, select_step
from tokenmill.shards.columns import Column


class ModelOperator(CorpusOperator):
    """An operator that gives each record a model's value. Under `annotate`, dropped records get one too."""

    version = 1
    stage = "annotate"
    wants_gpu = True

    model: str = Field(min_length=1)
    revision: str | None = None
    field: str | None = None
    max_tokens: int | None = Field(None, gt=0)
    precision: Precision | None = None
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

    def start(self, use: Operation, groups: Sequence[Group], steps: Performer) -> Sequence[Pending[Done[Findings]]]:
        """Starts a step for each group before it returns, so that other stages go on meanwhile."""
        assert self._found is not None
        keys: dict[str, Any] = {"spec": self.spec, "model": self._found}
        if groups[0].is_large:
            keys |= {"columns": use.columns, "sources": sorted(use.sources), "skips_dropped": use.phase == "process"}
            compound = [
                AnnotateGroup(
                    label=f"{use.name} of {g.label}", after=g.made_by, contents=g.contents, code=g.code, **keys
                )
                for g in groups
            ]
            return [partial(_of_group, wait) for wait in steps.start(compound)]
        held = [list(group.parts(steps.store)) for group in groups]
        parts = [part for some in held for part in some if use.covers(part)]
        subsets = [Done(Subset(), True, frozenset[str]())] * len(parts)
        if use.phase == "process":
            subsets = list(steps.all(select_step(part, use.name) for part in parts))
        single = [
            Annotate(
                **part.about(use.name) | {"after": part.made_by | subset.made_by},
                texts=use.texts(part),
                subset=subset.result,
                **keys,
            )
            for part, subset in zip(parts, subsets, strict=True)
        ]
        started = dict(zip(parts, steps.start(single), strict=True))
        return [partial(_of_parts, list(map(started.get, some))) for some in held]

    def finish(self, use: Operation, part: Part, found: File, steps: Performer) -> Part:
        return part.with_columns({use.key: ArrayColumn(file=found)})


class _Values(Findings):
    """The file of a model's values for each part that it applies to."""

    files: tuple[File | None, ...]

    def by_part(self, parts: int, store: Store) -> Iterator[File | None]:
        return iter(self.files)


def _of_group(wait: Pending[Done[Worked]]) -> Done[Findings]:
    done = wait()
    return Done(_Values(files=done.result.value), done.cached, done.made_by)


def _of_parts(started: Sequence[Pending[Done[Scored]] | None]) -> Done[Findings]:
    finished = [wait() if wait else None for wait in started]
    values = _Values(files=tuple(done.result.values if done else None for done in finished))
    return Done(values, False, made_by(filter(None, finished)))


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

    def finish(self, use: Operation, part: Part, found: File, steps: Performer) -> Part:
        scored = super().finish(use, part, found, steps)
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
