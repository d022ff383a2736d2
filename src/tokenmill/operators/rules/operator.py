"""What the rule sets share. One step measures a part for all the rules, and each rule is a threshold on a column."""

import unicodedata
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from tokenmill.core.blocks import Block, Cell, Fold, Quoted, Section, Table
from tokenmill.core.display import plural, share
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, Texts
from tokenmill.core.storage.columns import ArrayColumn, TextColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine.part import Part
from tokenmill.engine.performer import Performer
from tokenmill.engine.selection import Threshold
from tokenmill.engine.step import Step
from tokenmill.operators.base import Operation, Operator, join_fields
from tokenmill.operators.distribution import Measured, drawn, passages
from tokenmill.operators.examples import dropped_samples
from tokenmill.operators.funnel import GIVEN, Passage, dropped_as
from tokenmill.operators.rules.english import foreign_weights

Limit = Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)] | None
Share = Annotated[float, Field(ge=0, le=1, strict=True)] | None
"""Thresholds. None turns a rule off."""

CHANGED, _FOREIGN = "changed", "not English"
_FOREIGN_SHARE = 0.05
"""Lists and tables pass for another language too, and they are fewer than this in English web text."""


class Rule(NamedTuple):
    """`name` is datatrove's reason, and `key` the setting. One without a key only asks whether something is there."""

    name: str
    key: str | None
    column: str
    min: float | None = None
    max: float | None = None
    log: bool = False


class RuleSet(Operator):
    """An operator that drops a record for the first of several rules that it breaks."""

    @abstractmethod
    def rules(self) -> Iterable[Rule]:
        """In order, with those that are turned off."""

    @abstractmethod
    def measure(self, texts: Texts) -> dict[str, Array]:
        """The columns that the rules name."""

    def measure_fields(self, fields: Sequence[Texts]) -> tuple[dict[str, Array], Sequence[Texts]]:
        """The same columns. A rule set that rewrites adds CHANGED, and gives each field's new text."""
        return self.measure(join_fields(fields)), ()

    def _active(self, name: str) -> dict[str, Rule]:
        return {f"{name}.{rule.name}": rule for rule in self.rules() if (rule.min, rule.max) != (None, None)}

    def reasons(self, name: str) -> tuple[str, ...]:
        return tuple(self._active(name))

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"unicode": unicodedata.unidata_version}

    def apply(self, use: Operation, parts: Iterable[Part], steps: Performer) -> Iterator[Part]:
        for part in parts:
            done = steps.perform(MeasureRules(**part.about(use.name), operator=self, texts=use.texts(part)))
            own = ArrayColumn(file=done.values, name=CHANGED if self.rewrites else _FOREIGN)
            part = part.with_columns({use.key: own, **dict(zip(use.columns, done.texts, strict=False))})
            for reason, rule in self._active(use.name).items():
                column = ArrayColumn(file=done.values, name=rule.column)
                mask = Threshold(reason=reason, phase=use.phase, column=column, min=rule.min, max=rule.max)
                part = part.with_mask(mask)
            yield part

    def tally(self, use: Operation, parts: Iterable[Part]) -> Counter[str]:
        foreign = (_values(passage)[_FOREIGN][passage.reaching()] for passage in (Passage(use, p) for p in parts))
        return Counter({_FOREIGN: sum(int(weights.sum()) for weights in foreign)})

    def notes(self, use: Operation, parts: Sequence[Part], tally: Counter[str]) -> Iterator[str]:
        if (foreign := min(tally[_FOREIGN], tally[GIVEN])) > _FOREIGN_SHARE * tally[GIVEN]:
            yield (
                f"The rules of {use.name} are meant for English, but about {foreign:,} of its "
                f"{plural(tally[GIVEN], 'record')} ({share(foreign, tally[GIVEN])}) look like other text, which they "
                f"misjudge. Put a `language` operator before {use.key}, or give it `sources`."
            )

    def section(self, use: Operation, parts: Sequence[Part], tally: Counter[str]) -> Section:
        sampled = [(passage, _values(passage)) for passage in passages(use, parts)]
        rows: list[Sequence[Cell]] = []
        folds = []
        for reason, rule in self._active(use.name).items():
            count = tally[dropped_as(reason)]
            rows.append((Quoted(rule.name), Quoted(_setting(rule)), count, share(count, tally[GIVEN])))
            if blocks := list(_evidence(reason, rule, sampled)):
                folds.append(Fold(f"{rule.name}: {count:,} dropped", blocks, minor=not count))
        caption = (
            f"{self.kind_name} was given {plural(tally[GIVEN], 'record')}. Each goes for the first rule it breaks."
        )
        table = Table(["Rule", "keeps", "dropped", "share"], rows, caption)
        return Section(use.section_key, f"Rules: {use.name}", [table, *folds])


def _values(passage: Passage) -> dict[str, Array]:
    return passage.part.store.read_arrays(passage.part.column(passage.use.key, ArrayColumn).file)


def _setting(rule: Rule) -> str:
    """Such as `≤ 0.3 (dup_line_frac)`."""
    if rule.key is None:
        return "texts without it" if rule.min is None else "texts that are not"
    return f"{f'≤ {rule.max:g}' if rule.min is None else f'≥ {rule.min:g}'} ({rule.key})"


def _evidence(reason: str, rule: Rule, sampled: Sequence[tuple[Passage, dict[str, Array]]]) -> Iterator[Block]:
    if rule.key is None:
        if (samples := dropped_samples((passage for passage, _ in sampled), reason)).texts:
            yield samples
        return
    reached = ((passage, passage.reaching(reason), values[rule.column]) for passage, values in sampled)
    measured = [Measured(passage, records, values[records]) for passage, records, values in reached]
    yield from drawn(measured, (rule.min, rule.max), rule.column.replace("_", " "), log=rule.log)


class RulesMeasured(Frozen):
    values: File
    texts: tuple[TextColumn, ...]


class MeasureRules(Step[RulesMeasured]):
    """It takes every record, dropped or not, so that no threshold before it makes it run again."""

    stage = "process"
    version = 1
    result = RulesMeasured
    unkeyed = frozenset({"operator"})

    operator: RuleSet
    texts: tuple[TextColumn, ...]

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"operator": self.operator.keyed()}

    def run(self, store: Store) -> RulesMeasured:
        fields = [column.read(store) for column in self.texts]
        values, rewritten = self.operator.measure_fields(fields)
        file = store.keep_arrays(**values, **{_FOREIGN: foreign_weights(fields)})
        return RulesMeasured(values=file, texts=tuple(TextColumn.keep(texts, store) for texts in rewritten))

    def guess(self, store: Store) -> RulesMeasured:
        texts = [TextColumn(file=self.unknown_file(str(at)), size=old.size) for at, old in enumerate(self.texts)]
        return RulesMeasured(values=self.unknown_file(), texts=tuple(texts) if self.operator.rewrites else ())
