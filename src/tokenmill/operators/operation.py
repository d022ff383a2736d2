"""An operation: an operator at its place in a recipe."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from tokenmill.core.settings import SourceColumn
from tokenmill.core.storage.store import Store
from tokenmill.engine.keys import key_of
from tokenmill.engine.part import Part
from tokenmill.operators.base import Operator
from tokenmill.operators.cells import Writer
from tokenmill.operators.columns import EMPTIED, TEXT, VALUE, Cell, ColumnName, Rule, name_in_part
from tokenmill.operators.comparison import Candidates, Comparison
from tokenmill.operators.evidence import Evidence, Passage, Tally
from tokenmill.operators.filters.where import Meets
from tokenmill.operators.quoting import PartReader


@dataclass(frozen=True)
class Operation:
    operator: Operator
    recipe_key: str
    """Where the recipe has it, such as `process.2`."""
    name: str
    builtin: bool = False
    """Whether it only looks at what loading has found, as the rules of `clean` do."""
    deferred: bool = False
    """Whether it is under `annotate`. Such an operator gets every record, and runs beside the tokenizer."""
    links: Mapping[str, str] = field(default_factory=dict)
    """What a part calls each column of an earlier operator that this one reads."""
    writers: Mapping[SourceColumn, tuple[Writer, ...]] = field(default_factory=dict)
    """The earlier operators that write each of its `cells` which is not the source's."""
    skips_work: bool = False
    """Whether later stages may leave out the records that it drops. See `Mask.skips_work`."""
    columns: tuple[str, ...] = ()
    """The part's columns that make up its TEXT."""
    conversations: frozenset[str] = frozenset()
    """Those among them that are chat fields."""
    sources: frozenset[int] = frozenset()
    """The numbers of the sources that it applies to."""

    def key(self) -> str:
        return self._key

    @cached_property
    def _key(self) -> str:
        flags = [self.builtin, self.deferred, self.skips_work]
        given = [self.links, self.writers, self.columns, sorted(self.conversations), sorted(self.sources)]
        return key_of(self.operator, self.recipe_key, self.name, flags, given)

    @cached_property
    def rules(self) -> dict[str, Rule]:
        """Its rules, by the reason that the ledger gives for the records that each drops."""
        return {rule.reason(self.name): rule for rule in self.operator.rules()}

    @property
    def writes(self) -> list[str]:
        """The columns that it writes, with those of its helpers."""
        written = [name for operator in [*self.operator.helpers(), self.operator] for name in operator.writes()]
        return [*written, EMPTIED] if self.rewrites else written

    @property
    def rewrites(self) -> bool:
        return TEXT in self.operator.writes()

    @property
    def spans_parts(self) -> bool:
        """Whether other parts have a say in what becomes of a part's records."""
        return isinstance(self.operator, Comparison) or self.operator.ranking() is not None

    @property
    def meets(self) -> Meets | None:
        return Meets(condition=self.operator.when) if self.operator.when else None

    @property
    def cells(self) -> list[Cell]:
        """The columns that it, a helper or its `when` reads by a name from the recipe."""
        operators = [*self.operator.helpers(), self.operator, *filter(None, [self.meets])]
        return [name for operator in operators for name in operator.reads() if isinstance(name, Cell)]

    @cached_property
    def measures(self) -> dict[str, Writer]:
        """The columns that it gives to the rest of the recipe, by their names there."""
        written = (name for name in self.operator.measures if name in self.writes)
        own = () if self.builtin else (*written, *self.operator.on_request)
        return {self.name + (name if name != VALUE else ""): Writer(self.recipe_key, name) for name in own}

    def writers_of(self, cell: Cell) -> tuple[Writer, ...]:
        return self.writers.get(cell.column, ())

    def covers(self, part: Part) -> bool:
        return part.source in self.sources

    def name_in_part(self, name: ColumnName) -> str:
        return self.links[name] if isinstance(name, str) and name in self.links else name_in_part(self.recipe_key, name)

    def candidates(self, part: Part, store: Store) -> Candidates | None:
        """What a comparison's shuffle is given of a part."""
        return Candidates(self.recipe_key, part, store) if self.covers(part) else None

    def passage(self, part: Part, store: Store, reader: PartReader) -> Passage:
        return Passage(self.recipe_key, part, store, self.writers, reader)

    def evidence(self, parts: Iterable[Part], tally: Tally, store: Store, reader: PartReader) -> Evidence:
        """What its section of the report is made from, given some finished parts and the tally of all."""
        passages = [self.passage(part, store, reader) for part in parts if self.covers(part)]
        kind = getattr(self.operator, "kind", "")
        return Evidence(self.recipe_key, self.name, kind, self.deferred, self.rules, passages, tally)


def writers_among(operations: Iterable[Operation], column: SourceColumn) -> tuple[Writer, ...]:
    """Those that write the column of this name. There are none if it is the source's."""
    return tuple(one.measures[str(column)] for one in operations if column in one.measures)
