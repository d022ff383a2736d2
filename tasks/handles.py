"""What the tasks of a flow of one's own hand each other: inputs, parts and the vocabulary.

Such a flow has no runner that sees the whole build. So each of these wraps the engine's plain data together with what
that runner would know: where a part stands in the corpus, and which steps have run so far. They are no dataclasses,
since Prefect would search all through those for futures.
"""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Texts
from tokenmill.core.storage.columns import ArrayColumn
from tokenmill.core.storage.store import Store
from tokenmill.core.storage.texts import TextColumn
from tokenmill.engine.journal import Outcome
from tokenmill.engine.masks import KEPT, Mask, first_reasons
from tokenmill.fields.composing import detail_of
from tokenmill.stages import cut, vocabulary
from tokenmill.stages.build import Division
from tokenmill.stages.parts import EncodedPart, LoadedPart, WindowedPart

P = TypeVar("P", bound=LoadedPart)

Outcomes: TypeAlias = Mapping[str, Sequence[Outcome]]
"""The outcomes of the steps of some calls of tasks, each under an id of that call."""


class Handle:
    outcomes: Outcomes = {}
    """Those of all the calls that led to it. Of a list of results, only the first has them."""

    def with_outcomes(self, outcomes: Outcomes) -> Self:
        changed = copy(self)
        changed.outcomes = outcomes
        return changed


class Input(Handle):
    """Input `number` of the corpus's `count`."""

    def __init__(self, data: cut.Input, number: int, count: int) -> None:
        self.data, self.number, self.count = data, number, count
        self.label = data.label


class Vocabulary(Handle):
    def __init__(self, data: vocabulary.Vocabulary) -> None:
        self.data = data


class Position(NamedTuple):
    """Where a part stands in its corpus: input `input` of `inputs` gave `parts` parts, of which it is number `part`."""

    input: int
    part: int
    parts: int
    inputs: int


class Part(Handle):
    """Some tens of megabytes of one source's records. It holds references to them, and never changes.

    `label`, `records`, `texts`, `kept`, `with_texts` and `drop` are for tasks of one's own. The rest may change.
    """

    vocabulary: "vocabulary.Vocabulary | None" = None
    """The one that it was encoded with."""
    division = Division()
    """What `process` has settled about the sized splits."""

    def __init__(self, data: LoadedPart, store: Store, position: Position) -> None:
        self.data, self.store, self.position = data, store, position
        self.label, self.records = data.label, data.records

    def texts(self, column: str = "text") -> list[str]:
        """One text field's cell for every record, dropped or not. The sides of a pair are `<field>.0` and `.1`."""
        return self._text_column(column).read(self.store).strings()

    @property
    def kept(self) -> list[bool]:
        """For every record, whether nothing has dropped it so far."""
        flags: list[bool] = (first_reasons(self.data.masks, self.records, self.store) == KEPT).tolist()
        return flags

    def with_texts(self, column: str, texts: Sequence[str]) -> Self:
        """The part with other cells in a text field. Its records stay in their splits."""
        self._text_column(column)
        if detail_of(column) in self.data.columns:
            raise InputError(f"{self.label}: {column} is made by a template, or is no plain text. Use `process` on it.")
        self._check_change(len(texts), "texts", too_late=isinstance(self.data, EncodedPart), before="encode")
        return self._edited(self.data.with_columns({column: TextColumn.put(Texts.of(texts), self.store)}))

    def drop(self, reason: str, dropped: Sequence[bool]) -> Self:
        """The part without the records that are marked true. The ledger counts them under `reason`."""
        self._check_change(len(dropped), "marks", too_late=isinstance(self.data, WindowedPart), before="window")
        if not (flags := np.asarray(dropped, bool)).any():
            return self
        column = ArrayColumn(file=self.store.put_arrays(values=flags.astype(np.uint8)))
        return self._edited(self.data.with_masks(Mask(reason=reason, column=column, max=0, skips_work=True)))

    def _edited(self, data: LoadedPart) -> Self:
        """A tokenizer that `process` has fitted has seen the text as it was before."""
        edited = self.holding(data)
        edited.division = Division(pins=self.division.pins)
        return edited

    def holding(self, data: LoadedPart) -> Self:
        changed = copy(self)
        changed.data = data
        return changed

    def after(self, task: str, kind: type[P]) -> P:
        """Its data, which that task must have made into this kind of part."""
        if not isinstance(self.data, kind):
            raise self.lacks(task)
        return self.data

    def lacks(self, task: str) -> InputError:
        return InputError(f"{self.label} has not been through the task {task}. Call that on it first.")

    def _text_column(self, name: str) -> TextColumn:
        if name not in self.data.loaded:
            raise InputError(f"{self.label}: there is no text {name!r}. Choose from {', '.join(self.data.loaded)}.")
        return self.data.column(name, TextColumn)

    def _check_change(self, count: int, what: str, *, too_late: bool, before: str) -> None:
        if too_late:
            raise InputError(f"{self.label}: it is too late to change this part. Do so before the task {before}.")
        if count != self.records:
            raise InputError(f"{self.label}: {count:,} {what} for {self.records:,} records. Give one for each.")


def whole_corpus(parts: Iterable[Part], purpose: str) -> list[Part]:
    """The parts in the corpus's order. It fails unless each is there once, since no ledger would show what is not."""
    ordered = sorted(parts, key=lambda part: part.position)
    counts = {part.position.input: part.position.parts for part in ordered}
    inputs = ordered[0].position.inputs if ordered else 1
    due = [(number, part) for number in range(inputs) for part in range(counts.get(number, 1))]
    if [part.position[:2] for part in ordered] != due:
        raise InputError(
            f"{purpose} needs every part that was loaded, once, and was given {len(ordered):,} for {len(due):,}. "
            "Pass them all, and leave records out with Part.drop."
        )
    return ordered
