"""All that a run has to say about its release, and the page that shows it."""

from collections.abc import Sequence
from dataclasses import dataclass

import yaml

from tokenmill.core.blocks import Cell, Section
from tokenmill.core.display import dataset_name, share
from tokenmill.core.storage.folder import Folder
from tokenmill.releases.announcement import Announcement, find_announcement
from tokenmill.releases.output import REFUSED_REPORT, REPORT, REPORT_MARK
from tokenmill.report.markdown import render_heading
from tokenmill.report.overview import describe_rows
from tokenmill.report.page import page_template
from tokenmill.report.sections import sections
from tokenmill.report.summary import Summary, summarize
from tokenmill.shards.manifest import RELEASES, Manifest
from tokenmill.stages.build import Build
from tokenmill.stages.publish import Release


def headline(summary: Summary) -> dict[str, Cell]:
    """The dataset's size, in the figures that a report opens with."""
    tokens = summary.tokens
    return {
        "tokens": tokens.written,
        "rows": sum(summary.rows.values()),
        "records kept": summary.records.kept,
        "records dropped": summary.records.read - summary.records.kept,
        "padding": share(tokens.padding, tokens.written + tokens.padding),
    }


def render_page(
    name: str, manifest: Manifest, summary: Summary, announcement: Announcement | None, sections: Sequence[Section]
) -> str:
    return page_template().render(
        mark=REPORT_MARK,
        name=name,
        shape=describe_rows(manifest),
        summary=summary,
        announcement=announcement,
        figures=headline(summary),
        sections=sections,
        recipe=yaml.safe_dump(manifest.recipe, sort_keys=False, allow_unicode=True),
    )


@dataclass(frozen=True)
class Report:
    """A release's summary and sections. The leading sections come first.

    The `announcement` says what changed when the release was made, which may have been in an earlier run.
    """

    name: str
    manifest: Manifest
    summary: Summary
    announcement: Announcement | None
    sections: list[Section]

    @classmethod
    def of(cls, build: Build, release: Release) -> "Report":
        output, manifest, summary = build.store.output, release.manifest, summarize(build, release)
        announcement = find_announcement(output, manifest.release)
        if release.is_refused:
            announcement = Announcement(release=manifest.release, replaces=summary.previous, changes=release.changes)
        return cls(dataset_name(output), manifest, summary, announcement, sections(build, release, summary))

    def save(self, output: Folder) -> None:
        """A release's own folder gets the page too, for a rollback to put back."""
        page = [self.page().encode()]
        if self.summary.is_refused:
            output.write(REFUSED_REPORT, page)
            return
        output.write(f"{RELEASES}/{self.manifest.release}/{REPORT}", page)
        output.write(REPORT, page)
        output.delete(REFUSED_REPORT)

    def heading(self) -> str:
        """What the summary's artifact has before the leading sections, in markdown."""
        return render_heading(self.name, self.summary, headline(self.summary), self.announcement)

    def page(self) -> str:
        return render_page(self.name, self.manifest, self.summary, self.announcement, self.sections)
