"""What every operator answers, and an operation: an operator at its position in a recipe.

Most operators need only one method of `Measure` or `Rewrite`. One that needs all the parts is a `CorpusOperator`.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import tee
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field

from tokenmill.core.blocks import Section
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Texts
from tokenmill.core.settings import Name, SourceColumn, one_or_many
from tokenmill.core.storage.columns import TextColumn
from tokenmill.core.storage.store import Store
from tokenmill.engine.part import Part, Visit
from tokenmill.engine.performer import Performer
from tokenmill.engine.selection import Phase
from tokenmill.shards.columns import Column

Names = Annotated[tuple[str, ...], BeforeValidator(one_or_many), Field(min_length=1)]


class Operator(Frozen, ABC):
    """One entry of a recipe's `process`. A subclass adds `kind` and its own keys."""

    version: ClassVar[int]
    """Raised whenever the same keys and text would give another result."""
    libraries: ClassVar[tuple[str, ...]] = ()
    """The distributions whose versions decide its result."""
    stage: ClassVar[str] = "process"
    """What its steps are counted as."""
    thresholds: ClassVar[frozenset[str]] = frozenset()
    """The keys that only choose among the records that it has measured, so that changing them repeats no step of it."""
    by_part: ClassVar[bool] = True
    """Whether `apply` is all of its work. Otherwise it is a `CorpusOperator`."""
    compares: ClassVar[bool] = False
    """Whether its verdict on one part depends on the others."""
    tasks_of_a_group: ClassVar[int] = 0
    """How many task runs it adds to a large build for each group, at most."""
    rewrites: ClassVar[bool] = False
    rewrites_messages: ClassVar[bool] = False
    """Whether it can rewrite a conversation, message by message."""
    wants_gpu: ClassVar[bool] = False
    drops_as_asked: ClassVar[bool] = False
    """Whether its keys say how many records it drops, so that no number of them is a surprise."""
    needs_columns: ClassVar[bool] = False
    """Whether it is a mistake if no record has one of its `source_columns`."""

    name: Name | None = None
    sources: Names | None = None
    fields: Names | None = None

    @property
    def kind_name(self) -> str:
        return str(vars(self)["kind"])

    @property
    def text_fields(self) -> tuple[str, ...] | None:
        """The fields that it reads, unless that is all of them."""
        return self.fields

    @property
    def source_columns(self) -> tuple[SourceColumn, ...]:
        """The columns of the sources that it reads beside the fields. `Part.cells` gives them."""
        return ()

    def resolve(self, base: str, seed: int) -> Self:
        """The operator with what it needs beyond its keys, such as a model. Relative paths start at `base`."""
        return self

    def keyed(self) -> dict[str, Any]:
        """All of it that decides the result of its steps."""
        settings = self.model_dump(mode="json", exclude={"name", "sources", "fields", *self.thresholds})
        return {"version": self.version, **settings}

    def reasons(self, name: str) -> tuple[str, ...]:
        """What the ledger calls the records that it drops."""
        return (name,)

    def row_column(self, name: str) -> Column | None:
        """What it adds to a row of one record."""
        return None

    def refusal(self, *, rows_are_records: bool) -> str | None:
        """Why it is of no use with the recipe's layout, if so."""
        return None

    @abstractmethod
    def apply(self, use: "Operation", parts: Iterable[Part], steps: Performer) -> Iterator[Part]:
        """The parts, in order, with its columns and masks."""

    def tally(self, use: "Operation", parts: Iterable[Part]) -> Counter[str]:
        """Its own figures for some finished parts. Those for any division of a corpus add up to the whole's."""
        return Counter()

    def section(self, use: "Operation", parts: Sequence[Part], tally: Counter[str]) -> Section | None:
        """What the report shows of it. `parts` may be only a sample, but the `tally` is of all, with the funnel's."""
        return None

    def notes(self, use: "Operation", parts: Sequence[Part], tally: Counter[str]) -> Iterator[str]:
        """What the run's summary should say, given the same."""
        return iter(())

    def hide(self, text: str) -> str:
        """A text as any report of its recipe may show it."""
        return text


@dataclass(frozen=True)
class Operation:
    """An operator as one build uses it.

    `key` is where the recipe has it, such as `process.2`. `columns` are the parts' text columns that it reads.
    `sources` are the numbers of the sources that it applies to. It `follows_comparison` if an operator that compares
    parts comes before it.
    """

    operator: Operator
    phase: Phase
    key: str
    name: str
    section_key: str
    columns: tuple[str, ...]
    sources: frozenset[int]
    follows_comparison: bool
    conversations: frozenset[str] = frozenset()
    """The chat fields, whose text is that of their messages."""

    def apply(self, parts: Iterable[Part], steps: Performer) -> Iterator[Part]:
        """All the parts, in order. Those of its sources have been through the operator's work on each part."""
        every, ours = tee(parts)
        done = self.operator.apply(self, filter(self.covers, ours), steps)
        for part in every:
            after = next(done) if self.covers(part) else part
            yield self.visited(part, after) if self.operator.by_part else after

    def visited(self, before: Part, after: Part) -> Part:
        visit = Visit(
            masks=len(before.masks),
            gained=len(after.masks) - len(before.masks),
            given=self.texts(before),
            left=tuple(after.column(name, TextColumn) for name in after.loaded_texts),
        )
        return replace(after, applied={**after.applied, self.key: visit})

    def covers(self, part: Part) -> bool:
        return part.source in self.sources

    def texts(self, part: Part) -> tuple[TextColumn, ...]:
        return tuple(part.column(name, TextColumn) for name in self.columns)


def joined_texts(columns: Sequence[TextColumn], store: Store) -> Texts:
    return join_fields([column.read(store) for column in columns])


def join_fields(fields: Sequence[Texts]) -> Texts:
    """What an operator measures: each record's text fields, joined by newlines."""
    if len(fields) == 1:
        return fields[0]
    return Texts.of(map("\n".join, zip(*(texts.strings() for texts in fields), strict=True)))
