"""A run's summary: what `run --json` prints, and its short form for a terminal."""

from collections.abc import Iterator, Sequence

from tokenmill.display import literal, plural, share, some
from tokenmill.engine.runner import StepCounts
from tokenmill.fields.labels import lookalikes
from tokenmill.frozen import Frozen
from tokenmill.ledger import RecordCounts, TokenCounts
from tokenmill.manifest import Manifest
from tokenmill.releases.output import REPORT
from tokenmill.releases.publish import DROPPED, readable_path
from tokenmill.report.quality import TokenizerQuality
from tokenmill.steps.assemble import Built
from tokenmill.steps.pins import data_of
from tokenmill.steps.tokenizer import text_of
from tokenmill.tokenizers.settings import TrainedSpec

_MOST_UNKNOWN = 0.01


class Summary(Frozen):
    release: str
    previous: str | None
    output: str
    steps: dict[str, StepCounts]
    records: RecordCounts
    tokens: TokenCounts
    rows: dict[str, int]
    changes: tuple[str, ...]
    notes: tuple[str, ...]
    dropped_file: str | None
    report: str

    @property
    def status(self) -> str:
        if self.previous == self.release:
            return "unchanged"
        return f"replaces {self.previous}" if self.previous else "the first"

    def lines(self) -> list[str]:
        records, tokens = self.records, self.tokens
        steps = [f"{stage} {count.ran}/{count.ran + count.cached}" for stage, count in self.steps.items()]
        dropped = ", ".join(f"{count:,} {reason}" for reason, count in records.dropped.items())
        cut = f", {tokens.truncated:,} cut off" if tokens.truncated else ""
        facts = [
            ("rows", ", ".join(f"{count:,} {split}" for split, count in self.rows.items())),
            ("records", f"{records.kept:,} kept of {records.read:,}" + (f"; dropped {dropped}" if dropped else "")),
            ("tokens", f"{tokens.written:,} written, {tokens.padding:,} of padding{cut}"),
            ("steps run", ", ".join(steps)),
            *(("changed", change) for change in self.changes),
            *([("dropped", self.dropped_file)] if self.dropped_file else []),
            ("report", self.report),
            *(("note", note) for note in self.notes),
        ]
        title = f"Release {self.release} ({self.status}) is in {self.output}"
        return [literal(line) for line in [title, *(f"  {name:<10} {fact}" for name, fact in facts)]]


def summarize(
    built: Built,
    manifest: Manifest,
    steps: dict[str, StepCounts],
    quality: Sequence[TokenizerQuality],
    notes: Sequence[str] = (),
) -> Summary:
    job, output = built.job, built.job.store.output
    return Summary(
        release=manifest.release,
        previous=job.previous.release if job.previous else None,
        output=str(output),
        steps=steps,
        records=manifest.ledger.records,
        tokens=manifest.ledger.tokens,
        rows={name: split.rows for name, split in manifest.splits.items()},
        changes=tuple(_changes(built, manifest)),
        notes=(*notes, *_notes(built, manifest, quality)),
        dropped_file=readable_path(output, DROPPED, manifest.dropped) if manifest.dropped else None,
        report=f"{output}/{REPORT}",
    )


def _changes(built: Built, manifest: Manifest) -> Iterator[str]:
    job, before = built.job, built.job.previous
    if before is None or before.release == manifest.release:
        return
    for kind in ("added", "edited", "renamed", "removed"):
        if names := [name for name, change in job.changed_files.items() if change == kind]:
            yield f"{plural(len(names), 'file')} {kind}: {some(names)}"
    if job.changed_keys:
        yield f"recipe keys: {some(job.changed_keys, 6)}"
    for name, saved in manifest.tokenizers.items():
        if name in before.tokenizers and saved.files != before.tokenizers[name].files:
            yield f"the {name} is not the last release's"
    for name, labels in manifest.labels.items():
        if name in before.labels and labels.names != before.labels[name].names:
            yield f"the labels of {name}: {len(before.labels[name].names):,} before, {len(labels.names):,} now"
    records = manifest.ledger.records.kept - before.ledger.records.kept
    yield f"{records:+,} records, {manifest.ledger.tokens.written - before.ledger.tokens.written:+,} tokens"


def _notes(built: Built, manifest: Manifest, quality: Sequence[TokenizerQuality]) -> Iterator[str]:
    job, parts = built.job, [part.laid.encoded.part for part in built.parts]
    for tokenizer in quality:
        name, total, pin = tokenizer.name, tokenizer.total, built.tokenizers[tokenizer.name].pin
        trained = isinstance(job.recipe.tokenizers[name], TrainedSpec)
        if trained and pin and pin.data != text_of(job, name, parts):
            yield f"The pinned {name} was reused, though the data has changed. --refit trains it again."
        if total.exact < total.sampled:
            yield f"The {name} is lossy: {total.exact:,} of {total.sampled:,} sampled documents decode back exactly."
        if total.unknown > _MOST_UNKNOWN * total.tokens:
            yield f"The {name} gives the unknown id for {share(total.unknown, total.tokens)} of the tokens."
    for name, labels in manifest.labels.items():
        if labels.pin and labels.pin.data != data_of(parts, job.schema.cells_of(name)):
            yield f"The pinned labels of {name} were reused, though the data has changed. --refit numbers them anew."
        if groups := lookalikes(labels.names):
            spelt = some([" / ".join(map(repr, group)) for group in groups])
            yield f"Some labels of {name} differ only in case or outer spaces, and count as different: {spelt}."
    for name, split in manifest.splits.items():
        if not split.rows:
            yield f"The split {name} is empty."
