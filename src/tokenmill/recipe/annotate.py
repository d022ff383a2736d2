"""Recipe keys for the steps that run a model over the records."""

from typing import Annotated, Literal

from pydantic import Field, Tag

from tokenmill.frozen import Frozen
from tokenmill.recipe.values import by_kind


class ModelStep(Frozen):
    model: str
    revision: str | None = None
    field: str | None = None
    max_tokens: int | None = Field(None, gt=0)


class Score(ModelStep):
    """One number for each record. `min` and `max` filter."""

    min: float | None = None
    max: float | None = None


class Perplexity(Score):
    kind: Literal["perplexity"] = "perplexity"


class Classifier(Score):
    kind: Literal["classifier"] = "classifier"
    label: str | int


class Embedding(ModelStep):
    kind: Literal["embedding"] = "embedding"


Annotation = Annotated[
    Annotated[Perplexity, Tag("perplexity")]
    | Annotated[Classifier, Tag("classifier")]
    | Annotated[Embedding, Tag("embedding")],
    by_kind(lambda _: ""),
]
