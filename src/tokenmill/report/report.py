"""All that a run has to say about its release."""

from dataclasses import dataclass

from tokenmill.display import dataset_name
from tokenmill.manifest import Manifest
from tokenmill.releases.announcement import Announcement, find_announcement
from tokenmill.report.blocks import Section
from tokenmill.report.markdown import render_heading
from tokenmill.report.page import render_page
from tokenmill.report.sections import sections
from tokenmill.report.summary import Summary, summarize
from tokenmill.steps.build import Build
from tokenmill.steps.publish import Release


@dataclass(frozen=True)
class Report:
    """A release's summary and sections. The first section is the ledger.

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
        return cls(dataset_name(output), manifest, summary, announcement, sections(build, release, summary))

    def heading(self) -> str:
        """What the summary's artifact starts with, in markdown."""
        return render_heading(self.name, self.summary, self.announcement)

    def page(self) -> str:
        return render_page(self.name, self.manifest, self.summary, self.announcement, self.sections)
