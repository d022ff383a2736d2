"""`perplexity`, `classifier` and `embedding`: operators that run a model. Their steps go wherever there is a GPU."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, FiniteFloat, model_validator

from tokenmill.core.blocks import Section
from tokenmill.core.settings import check_bounds
from tokenmill.operators import models
from tokenmill.operators.base import Context, Operator
from tokenmill.operators.columns import VALUE, Batch, Columns, Rule
from tokenmill.operators.evidence import Evidence
from tokenmill.operators.models.reference import USUAL_WINDOW, ModelRef, ModelSpec, Precision
from tokenmill.operators.sections import distribution
from tokenmill.shards.columns import Column


class ModelOperator(Operator):
    """An operator that gives each record a model's value."""

    version = 2
    stage = "annotate"
    wants_gpu = True

    model: str = Field(min_length=1)
    revision: str | None = None
    field: str | None = None
    max_tokens: int | None = Field(None, gt=0)
    precision: Precision = "float32"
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

    def resolve(self, context: Context) -> Self:
        resolved = self.model_copy()
        resolved._found = models.resolve_model(self.spec, context.base)
        return resolved

    def contents(self) -> dict[str, str]:
        assert self._found is not None
        return {"model": self._found.digest}

    def keyed(self) -> dict[str, Any]:
        """A model counts by its content, so the same weights under another name repeat nothing."""
        assert self._found is not None
        spec = self.spec.model_dump(mode="json", exclude={"model", "revision"})
        return {"version": self.version, "spec": spec, "model": self._found.digest}

    def skips_dropped(self) -> bool:
        return True

    def compute(self, batch: Batch) -> Columns:
        assert self._found is not None
        return {VALUE: models.annotate(self.spec, self._found, batch.text, batch.device)}

    def row_column(self, name: str) -> Column:
        """What it adds to a row, in a layout whose rows are single records."""
        width = self._found and self._found.width
        return Column(name=name, dtype="float32", shape="fixed" if width else "scalar", width=width)


class ModelScore(ModelOperator):
    """A model operator that gives one number for each record. `min` and `max` filter."""

    thresholds = frozenset({"min", "max"})
    logarithmic: ClassVar[bool] = False

    min: FiniteFloat | None = None
    max: FiniteFloat | None = None

    @model_validator(mode="after")
    def _keeps_something(self) -> Self:
        check_bounds(self.min, self.max)
        return self

    def rules(self) -> list[Rule]:
        return [] if (self.min, self.max) == (None, None) else [Rule(min=self.min, max=self.max)]

    def section(self, evidence: Evidence) -> Section:
        blocks = distribution(evidence, f"{self.kind_name} by {self.model}", log=self.logarithmic)
        return Section(evidence.section_key, f"Score: {evidence.name}", blocks)


class Perplexity(ModelScore):
    """Scores a record by how much it surprises a causal language model."""

    logarithmic = True

    kind: Literal["perplexity"] = "perplexity"
    window: int = Field(USUAL_WINDOW, ge=2)


def _not_a_flag(label: object) -> object:
    if isinstance(label, bool):
        raise ValueError("YAML reads this word as true or false. Put the label in quotes")
    return label


class Classifier(ModelScore):
    """Scores a record by a sequence classifier's probability for one label. A `text_pair` is given to it as a pair."""

    kind: Literal["classifier"] = "classifier"
    label: Annotated[str | int, BeforeValidator(_not_a_flag)]
    _reads_pair: bool = False

    def resolve(self, context: Context) -> Self:
        resolved = super().resolve(context)
        field = context.fields[0].removesuffix(".0")
        resolved._reads_pair = context.fields == (f"{field}.0", f"{field}.1")
        return resolved

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"pair": self._reads_pair}

    def compute(self, batch: Batch) -> Columns:
        if not self._reads_pair:
            return super().compute(batch)
        assert self._found is not None
        firsts, seconds = batch.fields
        return {VALUE: models.annotate(self.spec, self._found, firsts, batch.device, seconds)}


class Embedding(ModelOperator):
    """Gives each record a text encoder's vector, as a column of its row."""

    measures = ()

    kind: Literal["embedding"] = "embedding"

    def section(self, evidence: Evidence) -> None:
        """It has none, since vectors have no distribution to show."""
