"""The figures of finished parts, from which the manifest, the summary and the report are made.

Those of any division of a corpus add up to the whole's, so a large build has each group count its own.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from operator import add
from typing import Any, Self

import numpy as np
from pydantic import InstanceOf

from tokenmill.core.frozen import Frozen
from tokenmill.core.storage.store import Store
from tokenmill.engine.fingerprint import code_fingerprint, fingerprint
from tokenmill.engine.part import Part
from tokenmill.engine.results import Encoded, Quality
from tokenmill.engine.step import Step
from tokenmill.operators.base import Operation
from tokenmill.operators.funnel import tally_parts
from tokenmill.shards.ledger import BAD_RECORD, Ledger, RecordCounts, TokenCounts
from tokenmill.sources import Note
from tokenmill.stages.build import Setup


@dataclass
class Figures:
    """The figures of some parts. Those named `longest` are the most in any, and the rest are sums."""

    ledgers: dict[int, Ledger] = field(default_factory=dict)
    """By source."""
    shards: dict[str, int] = field(default_factory=dict)
    """By split, as `tokens` and `longest` are."""
    tokens: dict[str, int] = field(default_factory=dict)
    longest: dict[str, dict[str, int]] = field(default_factory=dict)
    longest_document: int = 0
    histogram: dict[int, int] = field(default_factory=dict)
    """The documents in each bin of length."""
    untrained: int = 0
    loss: dict[str, dict[str, int]] = field(default_factory=dict)
    """By field, as the manifest has it."""
    labels: dict[str, dict[str, dict[int, int]]] = field(default_factory=dict)
    """By split, field and label."""
    quality: dict[int, dict[str, list[Quality]]] = field(default_factory=dict)
    """By source and column."""
    notes: dict[Note, dict[str, int]] = field(default_factory=dict)
    """By kind and file."""
    tallies: dict[str, Counter[str]] = field(default_factory=dict)
    """By operation."""

    @classmethod
    def of(cls, setup: Setup, part: Part) -> Self:
        measured = {name: one.quality for name, one in part.columns.items() if isinstance(one, Encoded)}
        figures = cls(
            ledgers={part.source: ledger_of(part)},
            labels={split: shard.labels for split, shard in part.shards.items()},
            quality={part.source: {name.removeprefix("ids/"): [one] for name, one in measured.items() if one}},
            tallies=_tallies(setup, part),
        )
        for kind, file, count in part.notes:
            _combined(figures.notes, {kind: {file: count}}, add)
        for split, shard in part.shards.items():
            _combined(figures.loss, shard.loss, add)
            figures.longest_document = max(figures.longest_document, shard.longest_document)
            _combined(figures.histogram, {at: count for at, count in enumerate(shard.histogram) if count}, add)
            if written := next(iter(shard.written.values()), None):
                figures.shards[split], figures.tokens[split] = 1, written.tokens
                figures.longest[split] = written.longest
                figures.untrained += written.untrained
        return figures

    @property
    def ledger(self) -> Ledger:
        return sum(self.ledgers.values(), Ledger())

    def include(self, other: "Figures") -> None:
        for name in (one.name for one in fields(self)):
            combine = max if name.startswith("longest") else add
            setattr(self, name, _combined(getattr(self, name), getattr(other, name), combine))

    def condense(self, store: Store) -> None:
        """Leave one Quality for each source and column."""
        for measured in (measured for columns in self.quality.values() for measured in columns.values()):
            measured[:] = [_joined(measured, store)] if len(measured) > 1 else measured


class FunnelTallies(Frozen):
    by_key: dict[str, dict[str, int]]


class TallyPart(Step[FunnelTallies]):
    """The funnel's figures for a part. They are cached because counting its bytes reads all of its text."""

    stage = "publish"
    version = 1
    result = FunnelTallies
    counted = False

    operations: tuple[InstanceOf[Operation], ...]
    part: InstanceOf[Part]

    def keyed(self) -> dict[str, Any]:
        part = self.part
        held = [part.source, part.records, part.columns, part.loaded_texts, part.masks, part.applied]
        return {"code": code_fingerprint(), "of": fingerprint([self.operations, held])}

    def run(self, store: Store) -> FunnelTallies:
        return FunnelTallies.model_validate({"by_key": tally_parts(self.operations, [self.part])})


def _tallies(setup: Setup, part: Part) -> dict[str, Counter[str]]:
    if not setup.recipe.process:
        return tally_parts(setup.operations, [])
    found = setup.performer.perform(TallyPart(label=part.label, operations=setup.operations, part=part))
    return {key: Counter(tally) for key, tally in found.by_key.items()}


def _combined(ours: Any, theirs: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Dicts are combined key by key, in place. `ours` never comes to share a dict or a list with `theirs`."""
    if isinstance(theirs, dict):
        ours = type(theirs)() if ours is None else ours
        for key, value in theirs.items():
            ours[key] = _combined(ours.get(key), value, combine)
        return ours
    if isinstance(theirs, list):
        (ours := ours or []).extend(theirs)
        return ours
    return theirs if ours is None else combine(ours, theirs)


def _joined(measured: Sequence[Quality], store: Store) -> Quality:
    sums: dict[str, Any] = {}
    for quality in measured:
        _combined(sums, {name: value for name, value in quality if isinstance(value, int | dict)}, add)
    used: Any = np.uint8(0)
    for file in {quality.used for quality in measured}:
        used = used | store.read_arrays(file)["bits"]
    engine = ", ".join(sorted({quality.engine for quality in measured}))
    return measured[0].model_copy(update=sums | {"engine": engine, "used": store.keep_arrays(bits=np.asarray(used))})


def ledger_of(part: Part) -> Ledger:
    assert part.accounts is not None
    counted, bad = part.accounts.records, part.rejects.count
    dropped = counted.dropped | ({BAD_RECORD: bad + counted.dropped.get(BAD_RECORD, 0)} if bad else {})
    tokens = Counter[str]()
    for shard in part.shards.values():
        tokens.update(vars(shard.tokens))
        if written := next(iter(shard.written.values()), None):
            tokens.update(written=written.tokens, padding=written.padding)
    records = RecordCounts(read=part.records + bad, kept=counted.kept, dropped=dropped)
    return Ledger(records=records, tokens=TokenCounts(**tokens))
