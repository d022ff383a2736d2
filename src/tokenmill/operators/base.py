"""What an operator is: it declares the columns that it reads and writes, computes them, and has rules on them.

It knows nothing of parts, caches or workers. `stages/process.py` runs every operator in the same way. To add one,
write a subclass, and list it in `kinds.py`. `filters/length.py` is the shortest example.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import BeforeValidator, Field

from tokenmill.core.frozen import Frozen
from tokenmill.core.settings import Name, one_or_many
from tokenmill.engine.keys import key_of, library_version
from tokenmill.operators.columns import SCORE, TEXT, VALUE, Batch, ColumnName, Columns, Ranking, Rule
from tokenmill.operators.condition import Condition
from tokenmill.operators.sections import ReportHooks

Names = Annotated[tuple[str, ...], BeforeValidator(one_or_many), Field(min_length=1)]


class Context(NamedTuple):
    """What an operator may need from the rest of its recipe."""

    base: str
    """The folder at which relative paths start."""
    seed: int
    fields: tuple[str, ...]
    """The names of the text fields that it is given."""
    kinds: Mapping[str, str] = {}
    """The `kind` of each of the recipe's fields."""

    def fields_of(self, kind: str) -> tuple[str, ...]:
        return tuple(name for name in self.fields if self.kinds.get(name) == kind)


class Operator(Frozen, ReportHooks):
    """One entry of a recipe's `process`. A subclass adds `kind` and its own keys, `compute`, and as a rule `rules`."""

    version: ClassVar[int]
    """Raise it whenever the same keys and input would give another result."""
    libraries: ClassVar[tuple[str, ...]] = ()
    """The distributions whose versions decide its result."""
    thresholds: ClassVar[frozenset[str]] = frozenset()
    """The keys that only its rules use. Changing one computes nothing again."""
    stage: ClassVar[str | None] = "process"
    """What a run's summary counts its steps as. None is for mere bookkeeping."""
    cheap: ClassVar[bool] = False
    """Whether it costs so little that `plan` may run it."""
    wants_gpu: ClassVar[bool] = False
    needs_text: ClassVar[bool] = True
    """False if it goes by what loading finds, spares no encoding and quotes no record. The text is then not kept."""
    measures: ClassVar[tuple[str, ...]] = (VALUE, SCORE)
    """The columns that a recipe can name, as in `where` or `carry`, if it or a helper writes them."""

    on_request: ClassVar[tuple[str, ...]] = ()
    """More such columns, which cost extra work. It writes them only after `requested`."""

    name: Name | None = None
    sources: Names | None = None
    fields: Names | None = None
    when: Condition | None = None

    def reads(self) -> Sequence[ColumnName]:
        """The columns that `compute` gets. It runs again only if one of them changes, or one of its own keys."""
        return (TEXT,)

    def writes(self) -> Sequence[str]:
        """The columns that `compute` returns."""
        return (VALUE,)

    def compute(self, batch: Batch) -> Columns:
        """Its columns, each with one entry for every record of the batch. A RecordError blames one record."""
        raise NotImplementedError

    def rules(self) -> Iterable[Rule]:
        """Which records it keeps. A record is dropped for the first rule that it breaks."""
        return ()

    def ranking(self) -> Ranking | None:
        """If it ranks the records by their VALUE, its rules can use the column OUTRANKED."""
        return None

    def skips_dropped(self) -> bool:
        """Whether its batch leaves out the records that are dropped already. Those get NaN, or 0, or keep their text.

        That suits work which is costly or can fail. Other work is better done for all, since then no new threshold
        before it makes it run again.
        """
        return False

    def helpers(self) -> Sequence["Operator"]:
        """Operators that run first, and write columns as if they were its own. Each is cached by its own keys."""
        return ()

    def requested(self) -> Self:
        """The operator for a recipe that names one of its columns `on_request`."""
        return self

    def resolve(self, context: Context) -> Self:
        """The operator with whatever it needs beyond its keys, such as a model. This is called once for a build."""
        return self

    def contents(self) -> dict[str, str]:
        """A digest of each file that `resolve` found, by name. A release keeps them, so that `diff` names edits."""
        return {}

    def keyed(self) -> dict[str, Any]:
        """All that decides what `compute` makes of a batch, as JSON values."""
        settings = self.model_dump(mode="json", exclude={"name", "sources", "fields", "when", *self.thresholds})
        return {"version": self.version, **settings}

    def key(self) -> str:
        """A digest of all that decides which records it keeps, and what it makes of them."""
        versions = [library_version(name) for name in self.libraries]
        settings = self.model_dump(mode="json", exclude={"name", "sources", "fields"})
        return key_of(type(self).__name__, settings, self.keyed(), versions, self.helpers(), self.when)

    @property
    def kind_name(self) -> str:
        return str(vars(self)["kind"])

    @property
    def text_fields(self) -> tuple[str, ...] | None:
        """The fields that make up its TEXT, or None for all that hold text."""
        return self.fields
