"""The figures of finished parts, from which the manifest, the summary and the report are made."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Self

from tokenmill.engine.stats import Stats
from tokenmill.engine.step_runner import StepRunner
from tokenmill.recipe.schema import Schema
from tokenmill.shards.ledger import BAD_RECORD, Ledger, RecordCounts, TokenCounts
from tokenmill.sources import Note
from tokenmill.stages.funnel import TallyPart
from tokenmill.stages.parts import DraftShard, Lengths, WindowedPart
from tokenmill.stages.quality import Quality


class Figures(Stats):
    """The figures of some parts. Those named `longest` are the most in any, and the rest are sums."""

    maxima = frozenset({"longest"})

    ledgers: dict[int, Ledger] = {}
    """By source."""
    shards: dict[str, int] = {}
    """By split, as `records`, `tokens` and `longest` are."""
    records: dict[str, int] = {}
    tokens: dict[str, int] = {}
    longest: dict[str, dict[str, int]] = {}
    lengths: Lengths = Lengths()
    """Those of the documents that were kept, and of those that were `too_long`."""
    too_long: Lengths = Lengths()
    untrained: int = 0
    loss: dict[str, dict[str, int]] = {}
    """By field, as the manifest has it."""
    labels: dict[str, dict[str, dict[int, int]]] = {}
    """By split, field and label."""
    quality: dict[int, dict[str, Quality]] = {}
    """By source and column."""
    notes: dict[Note, dict[str, int]] = {}
    """By kind and file."""
    tallies: dict[str, dict[str, int]] = {}
    """By an operation's key in the recipe. Only a recipe with `process` has any."""

    @property
    def ledger(self) -> Ledger:
        return sum(self.ledgers.values(), Ledger())

    def compact(self, run: StepRunner) -> Self:
        quality = {
            source: {column: measured.compact(run) for column, measured in columns.items()}
            for source, columns in self.quality.items()
        }
        return self.model_copy(update={"quality": quality})


def figures_of(run: StepRunner, part: WindowedPart, schema: Schema) -> Figures:
    notes: dict[Note, Counter[str]] = defaultdict(Counter)
    for kind, file, count in part.notes:
        notes[kind][file] += count
    tallies = {}
    if schema.recipe.process:
        tallies = run.cached(TallyPart(label=part.label, operations=schema.operations, part=part)).tallies
    of_part = Figures(
        ledgers={part.source: ledger_of(part)},
        quality={part.source: dict(_quality_of(part))},
        notes={kind: dict(counts) for kind, counts in notes.items()},
        tallies=tallies,
        lengths=part.accounts.too_long,
        too_long=part.accounts.too_long,
    )
    return Figures.total([of_part, *(_figures_of_shard(split, shard) for split, shard in part.shards.items())])


def _quality_of(part: WindowedPart) -> Iterator[tuple[str, Quality]]:
    for name, encoded in part.encoded.items():
        if encoded.quality:
            size, tokens = part.accounts.kept_text.get(name, (0, 0))
            yield name, encoded.quality.model_copy(update={"kept_size": size, "kept_tokens": tokens})


def _figures_of_shard(split: str, shard: DraftShard) -> Figures:
    planned = Figures(
        records={split: sum(shard.document_lengths.histogram.values())},
        labels={split: shard.labels},
        loss=shard.loss,
        lengths=shard.document_lengths,
    )
    if not (written := next(iter(shard.written.values()), None)):
        return planned
    counts = {"shards": {split: 1}, "tokens": {split: written.tokens}, "longest": {split: written.longest}}
    return planned.model_copy(update={**counts, "untrained": written.untrained})


def ledger_of(part: WindowedPart) -> Ledger:
    counted, rejects = part.accounts.records, part.rejects
    dropped = Counter(counted.dropped) + Counter({BAD_RECORD: rejects.count, **rejects.discarded})
    tokens = Counter[str]()
    for shard in part.shards.values():
        tokens.update(vars(shard.tokens))
        if written := next(iter(shard.written.values()), None):
            tokens.update(written=written.tokens, padding=written.padding)
    records = RecordCounts(read=part.records + rejects.total, kept=counted.kept, dropped=dropped)
    losses = [counts for shard in part.shards.values() for counts in shard.loss.values()]
    left_out = Counter({what: sum(one.get(f"{what}_left_out", 0) for one in losses) for what in ("reasoning", "text")})
    return Ledger(records=records, tokens=TokenCounts(**tokens), left_out=+left_out)
