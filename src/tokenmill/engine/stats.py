"""Stats: values that add up over parts. `Runner.reduce` finds their total for a whole corpus."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from itertools import chain
from operator import add
from typing import Any, ClassVar, Self, cast

from tokenmill.core.frozen import Frozen
from tokenmill.engine.step_runner import StepRunner


class Stats(Frozen):
    """Figures about some parts. The total must be the same however the parts are divided into subtotals.

    By default numbers are summed, tuples are joined in order, dicts are added key by key, and of strings the first is
    taken. A subclass overrides `total` if it needs more.
    """

    maxima: ClassVar[frozenset[str]] = frozenset()
    """The fields in which the largest number is taken, in place of the sum."""

    @classmethod
    def total(cls, some: Sequence[Self]) -> Self:
        """The total of none has every field's default."""
        if len(some) < 2:
            return some[0] if some else cls()
        totals = {name: _add_up([getattr(one, name) for one in some], name in cls.maxima) for name in cls.model_fields}
        return cast(Self, cls.model_construct(**totals))

    def compact(self, run: StepRunner) -> Self:
        """The same subtotal in a form that is cheaper to read, such as with one file in place of many."""
        return self


def _add_up(values: Sequence[Any], take_largest: bool) -> Any:
    values = [value for value in values if value is not None]
    if len(values) < 2 or isinstance(values[0], str):
        return values[0] if values else None
    if isinstance(values[0], Stats):
        return type(values[0]).total(values)
    if isinstance(values[0], tuple):
        return tuple(chain.from_iterable(values))
    if isinstance(values[0], dict):
        by_key = defaultdict(list)
        for key, value in chain.from_iterable(one.items() for one in values):
            by_key[key].append(value)
        return {key: _add_up(found, take_largest) for key, found in by_key.items()}
    return max(values) if take_largest else reduce(add, values)
