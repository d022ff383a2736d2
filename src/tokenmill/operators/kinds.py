"""The list of operators. The kind `some_name` is the class `SomeName`, in the module `some_name` of this package."""

from functools import reduce
from importlib import import_module
from operator import or_
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from pydantic import Tag

from tokenmill.core.settings import by_kind
from tokenmill.operators.base import Operator
from tokenmill.operators.models.operator import ModelOperator

KINDS = (
    "where",
    "length",
    "sample",
    "language",
    "gopher_repetition",
    "gopher_quality",
    "c4",
    "fineweb",
    "pii",
    "replace",
    "dedup",
    "near_dedup",
    "line_dedup",
    "decontaminate",
    "perplexity",
    "classifier",
    "embedding",
    "filter",
    "map",
    "score",
)

OPERATORS: dict[str, type[Operator]] = {
    kind: getattr(import_module(f"{__package__}.{kind}"), kind.title().replace("_", "")) for kind in KINDS
}
MODEL_OPERATORS = {kind: operator for kind, operator in OPERATORS.items() if issubclass(operator, ModelOperator)}


def _one_of(operators: dict[str, Any]) -> Any:
    tagged = (Annotated[operator, Tag(kind)] for kind, operator in operators.items())
    return Annotated[reduce(or_, tagged), by_kind(lambda _: "")]


if TYPE_CHECKING:
    AnyOperator: TypeAlias = Operator
    AnyModelOperator: TypeAlias = ModelOperator
else:
    AnyOperator, AnyModelOperator = _one_of(OPERATORS), _one_of(MODEL_OPERATORS)
