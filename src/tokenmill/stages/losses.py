"""What the operators have left of some parts, and the errors that name one which leaves too little."""

from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

from tokenmill.core.display import plural
from tokenmill.core.storage.columns import ArrayColumn
from tokenmill.core.storage.store import Store
from tokenmill.engine.group import Collection
from tokenmill.engine.masks import KEPT, Mask, first_reasons
from tokenmill.engine.part import Part
from tokenmill.engine.runner import Runner
from tokenmill.engine.stats import Stats
from tokenmill.engine.step import Step
from tokenmill.engine.step_runner import StepRunner
from tokenmill.operators.cells import when_of
from tokenmill.operators.operation import Operation
from tokenmill.operators.quality.rule_set import FOREIGN, QualityRule
from tokenmill.shards.ledger import BAD_RECORD, RecordCounts
from tokenmill.sources import Unusable
from tokenmill.stages.build import Build

P = TypeVar("P", bound=Part)

_MOST_KEYS = 2
_MOST_MISJUDGED = 0.9


def count_records(parts: Iterable[Part], store: Store) -> RecordCounts:
    """As the ledger will have them, unless the layout drops more."""
    read, dropped = 0, Counter[str]()
    for part in parts:
        read += part.records + part.rejects.total
        dropped.update(part.selection.verdicts(store).dropped() | {BAD_RECORD: part.rejects.count})
        dropped.update(part.rejects.discarded)
    return RecordCounts(read=read, kept=read - dropped.total(), dropped=dict(sorted((+dropped).items())))


def list_reasons(records: RecordCounts) -> str:
    return ", ".join(f"{count:,} as {reason}" for reason, count in records.dropped.items())


def refuse_emptied(build: Build, records: RecordCounts) -> None:
    """Fails if the last records were dropped by an operator of `process` or `annotate`."""
    reasons = [(operation, reason) for operation in build.schema.operations for reason in operation.rules]
    dropping = [operation for operation, reason in reasons if reason in records.dropped]
    has_other_causes = records.dropped.keys() - {BAD_RECORD, *Unusable, *(reason for _, reason in reasons)}
    if records.kept or has_other_causes or not dropping or dropping[-1].builtin:
        return
    last = dropping[-1]
    keys = [key for key, value in last.operator if key in last.operator.thresholds and value is not None]
    remedy = "`tokenmill preview` shows why"
    if 0 < len(keys) <= _MOST_KEYS:
        remedy = f"Widen {' and '.join(keys)}; the scores are kept for the next run"
    raise build.origin.error(last.recipe_key, f"every record was dropped ({list_reasons(records)}). {remedy}")


def refuse_misjudged(run: Runner, build: Build, parts: Collection[P]) -> Collection[P]:
    """The same parts. After the last, it fails if a rule for English drops nearly all of a foreign source."""

    def check(processed: Collection[P]) -> None:
        for operation in build.schema.processing:
            for reason, rule in operation.rules.items():
                if isinstance(rule, QualityRule) and rule.needs_english:
                    judged = run.reduce("process", _judged, processed, operation, reason, about=reason, light=True)
                    _refuse_misjudged(build, operation, rule, judged)

    return parts.validated(check)


class Judged(Stats):
    """By source: the records that a rule set is `given`, those `failing` one rule, and the sum of their FOREIGN."""

    given: dict[int, int] = {}
    failing: dict[int, int] = {}
    foreign: dict[int, int] = {}


def _judged(run: StepRunner, part: Part, operation: Operation, reason: str) -> Judged:
    if not operation.covers(part):
        return Judged()
    first_mask = part.visits[operation.recipe_key].first_mask
    step = Judge(
        **part.about(reason),
        source=part.source,
        earlier=(*part.masks[:first_mask], *when_of(part, operation.recipe_key)),
        rule=next(mask for mask in part.masks[first_mask:] if mask.reason == reason),
        foreign=part.column(operation.name_in_part(FOREIGN), ArrayColumn),
    )
    return run.cached(step)


class Judge(Step[Judged]):
    stage = "select"
    version = 1
    result = Judged
    cheap = True
    counted = False

    source: int
    earlier: tuple[Mask, ...]
    rule: Mask
    foreign: ArrayColumn

    def run(self, store: Store) -> Judged:
        foreign = self.foreign.read(store)
        given = first_reasons(self.earlier, len(foreign), store) == KEPT
        failing = given & self.rule.drops(self.rule.column.read(store))
        counts = {"given": given.sum(), "failing": failing.sum(), "foreign": foreign[failing].sum()}
        return Judged(**{name: {self.source: int(count)} for name, count in counts.items()})


def _refuse_misjudged(build: Build, operation: Operation, rule: QualityRule, judged: Judged) -> None:
    for number, given in judged.given.items():
        if judged.failing[number] > _MOST_MISJUDGED * given and judged.foreign[number] > 0:
            source = build.recipe.sources[number].name or f"sources.{number}"
            remedy = "Put a `language` operator for English before it, or give it the English `sources` or `languages`"
            if not operation.rewrites:  # or else it would still take all the lines
                remedy += f". To judge them by its other rules, set its {rule.setting} to null"
            raise build.origin.error(
                operation.recipe_key,
                f"{operation.name} is meant for English, and would drop {judged.failing[number]:,} of the "
                f"{plural(given, 'record')} of {source}, which look like another language. {remedy}",
            )
