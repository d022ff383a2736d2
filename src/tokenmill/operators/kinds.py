"""The list of the operators that a recipe can name."""

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from pydantic import Tag

from tokenmill.core.settings import by_kind
from tokenmill.operators.base import Operator
from tokenmill.operators.duplicates.decontaminate import Decontaminate
from tokenmill.operators.duplicates.dedup import Dedup
from tokenmill.operators.duplicates.line_dedup import LineDedup
from tokenmill.operators.duplicates.near_dedup import NearDedup
from tokenmill.operators.duplicates.span_dedup import SpanDedup
from tokenmill.operators.fasttext.operator import FastText
from tokenmill.operators.filters.block import Block
from tokenmill.operators.filters.language import Language
from tokenmill.operators.filters.length import Length
from tokenmill.operators.filters.sample import Sample
from tokenmill.operators.filters.where import Where
from tokenmill.operators.functions.operators import Filter, Map, Score
from tokenmill.operators.models.operators import Classifier, Embedding, ModelOperator, Perplexity
from tokenmill.operators.quality.c4 import C4
from tokenmill.operators.quality.fineweb import Fineweb
from tokenmill.operators.quality.gopher_quality import GopherQuality
from tokenmill.operators.quality.gopher_repetition import GopherRepetition
from tokenmill.operators.rewrites.pii import Pii
from tokenmill.operators.rewrites.replace import Replace

_ALL: list[type[Operator]] = [
    Where,
    Block,
    Length,
    Sample,
    Language,
    FastText,
    GopherRepetition,
    GopherQuality,
    C4,
    Fineweb,
    Pii,
    Replace,
    Dedup,
    NearDedup,
    LineDedup,
    SpanDedup,
    Decontaminate,
    Perplexity,
    Classifier,
    Embedding,
    Filter,
    Map,
    Score,
]

OPERATORS: dict[str, type[Operator]] = {operator.model_fields["kind"].default: operator for operator in _ALL}
MODEL_OPERATORS = {kind: operator for kind, operator in OPERATORS.items() if issubclass(operator, ModelOperator)}


def _one_of(operators: dict[str, Any]) -> Any:
    tagged = (Annotated[operator, Tag(kind)] for kind, operator in operators.items())
    return Annotated[reduce(or_, tagged), by_kind(lambda _: "")]


if TYPE_CHECKING:
    AnyOperator: TypeAlias = Operator
    AnyModelOperator: TypeAlias = ModelOperator
else:
    AnyOperator, AnyModelOperator = _one_of(OPERATORS), _one_of(MODEL_OPERATORS)
