"""`classifier`: scores a record by a sequence classifier's probability for one label."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

from tokenmill.operators.models.operator import Score


def _not_a_flag(label: object) -> object:
    if isinstance(label, bool):
        raise ValueError("YAML reads this word as true or false. Put the label in quotes")
    return label


class Classifier(Score):
    kind: Literal["classifier"] = "classifier"
    label: Annotated[str | int, BeforeValidator(_not_a_flag)]
