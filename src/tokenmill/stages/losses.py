"""What the operators have left of some parts, and the error that names the one which left nothing."""

from collections import Counter
from collections.abc import Iterable

from tokenmill.engine.part import Part
from tokenmill.shards.ledger import BAD_RECORD, RecordCounts
from tokenmill.stages.build import Build

_MOST_KEYS = 2


def count_records(parts: Iterable[Part]) -> RecordCounts:
    """As the ledger will have them, unless the layout drops more."""
    read, dropped = 0, Counter[str]()
    for part in parts:
        read += part.records + part.rejects.count
        dropped.update(part.selection().verdicts(part.store).dropped() | {BAD_RECORD: part.rejects.count})
    return RecordCounts(read=read, kept=read - dropped.total(), dropped=dict(sorted((+dropped).items())))


def list_reasons(records: RecordCounts) -> str:
    return ", ".join(f"{count:,} as {reason}" for reason, count in records.dropped.items())


def refuse_emptied(build: Build, records: RecordCounts) -> None:
    """Fails if the last records were dropped by an operator of `process` or `annotate`."""
    reasons = [(use, reason) for use in build.operations for reason in use.operator.reasons(use.name)]
    dropping = [use for use, reason in reasons if reason in records.dropped]
    has_others = records.dropped.keys() - {BAD_RECORD, *(reason for _, reason in reasons)}
    if records.kept or has_others or not dropping or (use := dropping[-1]).phase == "clean":
        return
    keys = [key for key, value in use.operator if key in use.operator.thresholds and value is not None]
    remedy = f"Widen {' and '.join(keys)}; the scores are kept for the next run"
    remedy = remedy if 0 < len(keys) <= _MOST_KEYS else "`tokenmill preview` shows why"
    raise build.origin.error(use.key, f"every record was dropped ({list_reasons(records)}). {remedy}")
