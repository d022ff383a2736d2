"""A run's summary: what `run --json` prints, and its short form for a terminal."""

from collections.abc import Iterator

from tokenmill.display import literal, plural, some
from tokenmill.engine.journal import StepCounts
from tokenmill.frozen import Frozen
from tokenmill.ledger import RecordCounts, TokenCounts
from tokenmill.manifest import Manifest
from tokenmill.recipe.changes import STAGES
from tokenmill.releases.history import History
from tokenmill.releases.output import REPORT
from tokenmill.releases.publish import DROPPED, readable_path
from tokenmill.report.notes import notes
from tokenmill.steps.build import Build
from tokenmill.steps.publish import Release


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

    @property
    def title(self) -> str:
        return f"Release {self.release} ({self.status}) is in {self.output}"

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
        return [literal(line) for line in [self.title, *(f"  {name:<10} {fact}" for name, fact in facts)]]


def summarize(build: Build, release: Release) -> Summary:
    manifest, output, previous = release.manifest, build.store.output, build.history.previous
    return Summary(
        release=manifest.release,
        previous=previous.release if previous else None,
        output=str(output),
        steps=build.performer.journal.counts(STAGES),
        records=manifest.ledger.records,
        tokens=manifest.ledger.tokens,
        rows={name: split.rows for name, split in manifest.splits.items()},
        changes=tuple(_changes(build.history, manifest)),
        notes=(*build.performer.notes, *notes(build, release)),
        dropped_file=readable_path(output, DROPPED, manifest.dropped) if manifest.dropped else None,
        report=f"{output}/{REPORT}",
    )


def _changes(history: History, manifest: Manifest) -> Iterator[str]:
    before = history.previous
    if before is None or before.release == manifest.release:
        return
    for kind in ("added", "edited", "renamed", "removed"):
        if names := [name for name, change in history.changed_files.items() if change == kind]:
            yield f"{plural(len(names), 'file')} {kind}: {some(names)}"
    if history.changed_keys:
        yield f"recipe keys: {some(history.changed_keys, 6)}"
    for name, saved in manifest.tokenizers.items():
        if name in before.tokenizers and saved.files != before.tokenizers[name].files:
            yield f"the {name} is not the last release's"
    for name, labels in manifest.labels.items():
        if name in before.labels and labels.names != before.labels[name].names:
            yield f"the labels of {name}: {len(before.labels[name].names):,} before, {len(labels.names):,} now"
    records = manifest.ledger.records.kept - before.ledger.records.kept
    yield f"{records:+,} records, {manifest.ledger.tokens.written - before.ledger.tokens.written:+,} tokens"
