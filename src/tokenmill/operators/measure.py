"""Operators that measure: a number for each record, cached as a column, and bounds on it, which are only a mask."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tokenmill.core.blocks import Section
from tokenmill.core.ragged import Array, Texts
from tokenmill.core.storage.columns import ArrayColumn, TextColumn
from tokenmill.core.storage.store import Store
from tokenmill.engine.part import Part
from tokenmill.engine.performer import Performer
from tokenmill.engine.selection import Threshold
from tokenmill.engine.step import Step
from tokenmill.operators.base import Operation, Operator, joined_texts
from tokenmill.operators.distribution import distribution


class Measure(Operator):
    """An operator that keeps the records whose measurement is within its bounds."""

    @abstractmethod
    def measure(self, texts: Texts) -> Array:
        """A number for each text."""

    @property
    @abstractmethod
    def bounds(self) -> tuple[float | None, float | None]:
        """The least and the most that is kept."""

    def apply(self, use: Operation, parts: Iterable[Part], steps: Performer) -> Iterator[Part]:
        low, high = self.bounds
        for part in parts:
            step = MeasureTexts(**part.about(use.name), libraries=self.libraries, operator=self, texts=use.texts(part))
            column = steps.perform(step)
            mask = Threshold(reason=use.name, phase=use.phase, column=column, min=low, max=high)
            yield part.with_columns({use.key: column}).with_mask(mask)

    def section(self, use: Operation, parts: Sequence[Part], tally: Counter[str]) -> Section | None:
        return distribution(use, parts, self.bounds, f"As {self.kind_name} measures it")


class MeasureTexts(Step[ArrayColumn]):
    stage = "process"
    version = 1
    result = ArrayColumn
    unkeyed = frozenset({"operator"})

    operator: Measure
    texts: tuple[TextColumn, ...]

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"operator": self.operator.keyed()}

    def run(self, store: Store) -> ArrayColumn:
        return ArrayColumn(file=store.keep_arrays(values=self.operator.measure(joined_texts(self.texts, store))))

    def guess(self, store: Store) -> ArrayColumn:
        return ArrayColumn(file=self.unknown_file())
