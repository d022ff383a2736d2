"""What the sets of quality rules share. One pass measures a text for all the rules, and each rule bounds a column."""

import unicodedata
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from tokenmill.core.blocks import Block, Fold, Quoted, Section, Table
from tokenmill.core.display import plural, share
from tokenmill.core.ragged import Array, Texts
from tokenmill.operators.base import Operator
from tokenmill.operators.columns import Batch, Columns, Rule
from tokenmill.operators.evidence import Evidence, Passage, Tally
from tokenmill.operators.quality.english import foreign_weights
from tokenmill.operators.sections import Measured, dropped_samples, histogram

Limit = Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)] | None
Share = Annotated[float, Field(ge=0, le=1, strict=True)] | None
"""Thresholds. None turns a rule off."""

FOREIGN = ".not_english"
"""Each record's `foreign_weights`."""
_FOREIGN_SHARE = 0.05
"""Lists and tables pass for another language too, and they are fewer than this in English web text."""


@dataclass(frozen=True, kw_only=True)
class QualityRule(Rule):
    """A rule whose `name` is the reason that datatrove gives."""

    setting: str | None = None
    """The key that sets its bound. A rule that only asks whether something is there has none."""
    log: bool = False
    """Whether its chart has a logarithmic axis."""
    needs_english: bool = False
    """Whether good text in some other languages breaks it."""

    def describe(self) -> str:
        """What it keeps, such as `≤ 0.3 (dup_line_frac)`."""
        if self.setting is None:
            return "texts without it" if self.min is None else "texts that are not"
        bound = f"≤ {self.max:g}" if self.min is None else f"≥ {self.min:g}"
        return f"{bound} ({self.setting})"


class RuleSet(Operator):
    """An operator that drops a record for the first of several rules that it breaks."""

    @abstractmethod
    def all_rules(self) -> Iterable[QualityRule]:
        """Its rules in order, with those that are turned off by having no bound."""

    def measure(self, texts: Texts) -> dict[str, Array]:
        """The columns that the rules name, without the dot."""
        raise NotImplementedError

    def writes(self) -> list[str]:
        return [*dict.fromkeys(rule.column for rule in self.all_rules()), FOREIGN]

    def compute(self, batch: Batch) -> Columns:
        measured = {f".{name}": values for name, values in self.measure(batch.text).items()}
        return {**measured, FOREIGN: foreign_weights(batch.fields)}

    def rules(self) -> list[QualityRule]:
        return [rule for rule in self.all_rules() if (rule.min, rule.max) != (None, None)]

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"unicode": unicodedata.unidata_version}

    def tally(self, passage: Passage) -> Tally:
        return Tally({FOREIGN: int(passage.read(FOREIGN)[passage.reaching()].clip(0).sum())})

    def notes(self, evidence: Evidence) -> Iterator[str]:
        given = evidence.given
        if (foreign := min(evidence.tally[FOREIGN], given)) > _FOREIGN_SHARE * given:
            yield (
                f"The rules of {evidence.name} are meant for English, but about {foreign:,} of its "
                f"{plural(given, 'record')} ({share(foreign, given)}) look like other text, which they "
                f"misjudge. Put a `language` operator before {evidence.recipe_key}, or give it `sources`."
            )

    def section(self, evidence: Evidence) -> Section:
        rows, folds = [], []
        for rule in self.rules():
            count = evidence.dropped(rule.reason(evidence.name))
            rows.append((Quoted(rule.name), Quoted(rule.describe()), count, share(count, evidence.given)))
            if blocks := list(_blocks_of(rule, evidence)):
                folds.append(Fold(f"{rule.name}: {count:,} dropped", blocks, minor=not count))
        caption = (
            f"{evidence.kind} was given {plural(evidence.given, 'record')}. Each goes for the first rule it breaks."
        )
        table = Table(["Rule", "keeps", "dropped", "share"], rows, caption)
        return Section(evidence.section_key, f"Rules: {evidence.name}", [table, *folds])


def _blocks_of(rule: QualityRule, evidence: Evidence) -> Iterator[Block]:
    reason = rule.reason(evidence.name)
    if rule.setting is None:
        if (samples := dropped_samples(evidence.for_chart(), reason)).texts:
            yield samples
        return
    measured = []
    for passage in evidence.for_chart():
        rows = passage.reaching(reason)
        measured.append(Measured(passage, rows, passage.read(rule.column)[rows]))
    yield from histogram(measured, rule, rule.column.removeprefix(".").replace("_", " "), log=rule.log)
