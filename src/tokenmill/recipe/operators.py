"""The operators that a recipe's `clean`, `process` and `annotate` stand for, as one list."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tokenmill.engine.selection import Phase
from tokenmill.operators.base import Operator
from tokenmill.operators.dedup import Dedup
from tokenmill.operators.length import SummedLength
from tokenmill.shards.ledger import BAD_RECORD, LONGER_THAN_ROW
from tokenmill.sources.settings import Clean


class Entry(NamedTuple):
    """An operator, with the `key` at which the recipe has it."""

    phase: Phase
    key: str
    name: str
    operator: Operator


def list_operators(clean: Clean, process: Sequence[Operator], annotate: Mapping[str, Operator]) -> Iterator[Entry]:
    yield from _cleaning(clean)
    for number, operator in enumerate(process):
        yield Entry("process", f"process.{number}", operator.name or operator.kind_name, operator)
    if clean.min_chars and any(operator.rewrites for operator in process):
        yield Entry("process", "process.empty", "empty", SummedLength(min=1))
    for name, operator in annotate.items():
        yield Entry("annotate", f"annotate.{name}", name, operator)


def _cleaning(clean: Clean) -> Iterator[Entry]:
    rules = [
        (clean.min_chars > 0, "empty", SummedLength(min=1)),
        (clean.min_chars > 1, "too_short", SummedLength(min=clean.min_chars)),
        (clean.max_chars is not None, "too_long", SummedLength(max=clean.max_chars)),
        (clean.dedup, "duplicate", Dedup()),
    ]
    return (Entry("clean", f"clean.{name}", name, operator) for wanted, name, operator in rules if wanted)


OWN_REASONS = (
    BAD_RECORD,
    *(rule.name for rule in _cleaning(Clean(min_chars=2, max_chars=2, dedup=True))),
    LONGER_THAN_ROW,
)
"""The reasons that the ledger has without any operator that a recipe names."""
