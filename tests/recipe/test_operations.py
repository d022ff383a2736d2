"""Which earlier operator's column an operator reads. `tests/test_contributing.py` builds with two such operators."""

from typing import Literal

import pytest

from tokenmill.core.settings import Conflict
from tokenmill.operators.base import Operator
from tokenmill.operators.filters.length import Length
from tokenmill.operators.quality.gopher_quality import GopherQuality
from tokenmill.recipe.operators import list_operations
from tokenmill.sources.settings import Clean


class Reader(Operator):
    version = 1

    kind: Literal["reader"] = "reader"
    column: str

    def reads(self):
        return [self.column]


def links(*process):
    def numbers(names):
        return frozenset("ab".index(name) for name in names or "ab")

    return list_operations(Clean(), process, {}, numbers)[-1].links


def test_a_name_stands_for_the_nearest_operator_before_it():
    assert links(Length(min=1), Length(min=2), Reader(column="length")) == {"length": "process.1"}
    assert links(Length(min=1, name="size"), Length(min=2), Reader(column="size")) == {"size": "process.0"}
    column = GopherQuality().writes()[0]
    assert list(links(GopherQuality(), Reader(column=f"gopher_quality{column}")).values()) == [f"process.0{column}"]


@pytest.mark.parametrize(
    ("process", "words"),
    [
        ([Reader(column="length"), Length(min=1)], "no operator before it writes"),
        ([Length(min=1), Reader(column="length.words")], "no operator before it writes"),
        ([Length(min=1, sources="a"), Reader(column="length")], "only for some of its sources"),
    ],
)
def test_a_column_that_is_not_there_is_refused(process, words):
    with pytest.raises(Conflict, match=words):
        links(*process)
