"""Recipe keys for the steps that run a model over the records."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, FiniteFloat, Tag

from tokenmill.frozen import Frozen
from tokenmill.settings import by_kind


def _not_a_flag(label: object) -> object:
    if isinstance(label, bool):
        raise ValueError("YAML reads this word as true or false. Put the label in quotes")
    return label


class ModelStep(Frozen):
    model: str = Field(min_length=1)
    revision: str | None = None
    field: str | None = None
    max_tokens: int | None = Field(None, gt=0)


class Score(ModelStep):
    """One number for each record. `min` and `max` filter."""

    min: FiniteFloat | None = None
    max: FiniteFloat | None = None


class Perplexity(Score):
    kind: Literal["perplexity"] = "perplexity"


class Classifier(Score):
    kind: Literal["classifier"] = "classifier"
    label: Annotated[str | int, BeforeValidator(_not_a_flag)]


class Embedding(ModelStep):
    kind: Literal["embedding"] = "embedding"


Annotation = Annotated[
    Annotated[Perplexity, Tag("perplexity")]
    | Annotated[Classifier, Tag("classifier")]
    | Annotated[Embedding, Tag("embedding")],
    by_kind(lambda _: ""),
]
