"""What the operators have left of some parts, and the error that names the one which left nothing."""

from collections import Counter
from collections.abc import Iterable

from tokenmill.core.storage.store import Store
from tokenmill.engine.part import Part
from tokenmill.shards.ledger import BAD_RECORD, RecordCounts
from tokenmill.stages.build import Build

_MOST_KEYS = 2


def count_records(parts: Iterable[Part], store: Store) -> RecordCounts:
    """As the ledger will have them, unless the layout drops more."""
    read, dropped = 0, Counter[str]()
    for part in parts:
        read += part.records + part.rejects.count
        dropped.update(part.selection.verdicts(store).dropped() | {BAD_RECORD: part.rejects.count})
    return RecordCounts(read=read, kept=read - dropped.total(), dropped=dict(sorted((+dropped).items())))


def list_reasons(records: RecordCounts) -> str:
    return ", ".join(f"{count:,} as {reason}" for reason, count in records.dropped.items())


def refuse_emptied(build: Build, records: RecordCounts) -> None:
    """Fails if the last records were dropped by an operator of `process` or `annotate`."""
    reasons = [(operation, reason) for operation in build.schema.operations for reason in operation.rules]
    dropping = [operation for operation, reason in reasons if reason in records.dropped]
    has_other_causes = records.dropped.keys() - {BAD_RECORD, *(reason for _, reason in reasons)}
    if records.kept or has_other_causes or not dropping or dropping[-1].builtin:
        return
    last = dropping[-1]
    keys = [key for key, value in last.operator if key in last.operator.thresholds and value is not None]
    remedy = "`tokenmill preview` shows why"
    if 0 < len(keys) <= _MOST_KEYS:
        remedy = f"Widen {' and '.join(keys)}; the scores are kept for the next run"
    raise build.origin.error(last.recipe_key, f"every record was dropped ({list_reasons(records)}). {remedy}")
