"""A run's summary: what `run --json` prints, and its short form for a terminal."""

from pydantic import Field

from tokenmill.core.display import literal, plural
from tokenmill.core.frozen import Frozen
from tokenmill.core.storage.folder import Folder
from tokenmill.engine.journal import StepCounts
from tokenmill.releases.output import REFUSED_REPORT, REPORT
from tokenmill.report.mixing import PhaseFigures, mix_figures, mix_lines
from tokenmill.report.notes import notes
from tokenmill.shards.ledger import RecordCounts, TokenCounts
from tokenmill.shards.release_folders import dropped_path
from tokenmill.stages.build import Build
from tokenmill.stages.publish import Release


class Summary(Frozen):
    release: str
    previous: str | None
    output: str
    steps: dict[str, StepCounts]
    records: RecordCounts
    tokens: TokenCounts
    left_out: dict[str, int] = Field({}, exclude_if=lambda counts: not counts)
    rows: dict[str, int]
    mix: tuple[PhaseFigures, ...] = ()
    changes: tuple[str, ...]
    notes: tuple[str, ...]
    dropped_file: str | None
    report: str
    is_refused: bool = Field(False, exclude=True)

    @property
    def status(self) -> str:
        if self.is_refused:
            return "refused by its checks"
        if self.previous == self.release:
            return "unchanged"
        return f"replaces {self.previous}" if self.previous else "the first"

    @property
    def title(self) -> str:
        return f"Release {self.release} ({self.status}) is {'not ' * self.is_refused}in {self.output}"

    def lines(self) -> list[str]:
        records, tokens = self.records, self.tokens
        steps = [f"{stage} {count.ran}/{count.ran + count.cached}" for stage, count in self.steps.items()]
        dropped = ", ".join(f"{count:,} {reason}" for reason, count in records.dropped_by_operator().items())
        cut = f", {tokens.truncated:,} cut off" if tokens.truncated else ""
        facts = [
            ("rows", ", ".join(f"{count:,} {split}" for split, count in self.rows.items())),
            ("records", f"{records.kept:,} kept of {records.read:,}" + (f"; dropped {dropped}" if dropped else "")),
            ("tokens", f"{tokens.written:,} written, {tokens.padding:,} of padding{cut}"),
            *(("left out", f"the {what} of {plural(count, 'message')}") for what, count in self.left_out.items()),
            *mix_lines(self.mix),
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
        steps=release.steps,
        records=manifest.ledger.records,
        tokens=manifest.ledger.tokens,
        left_out=manifest.ledger.left_out,
        rows={name: split.rows for name, split in manifest.splits.items()},
        mix=tuple(mix_figures(manifest)),
        changes=release.changes,
        notes=(*release.run_notes, *notes(build, release)),
        dropped_file=_dropped_file(output, release),
        report=f"{output}/{REFUSED_REPORT if release.is_refused else REPORT}",
        is_refused=release.is_refused,
    )


def _dropped_file(output: Folder, release: Release) -> str | None:
    """A refused build has no folder of its own, so of a list in pieces only the first is named."""
    if release.is_refused:
        return next((f"{output}/{file.path}" for file in release.manifest.dropped_files), None)
    return dropped_path(output, release.manifest)
