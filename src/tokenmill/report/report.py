"""All that a run has to say about its release."""

from dataclasses import dataclass

from tokenmill.display import dataset_name
from tokenmill.manifest import Manifest
from tokenmill.report.blocks import Section
from tokenmill.report.page import render_page
from tokenmill.report.sections import sections
from tokenmill.report.summary import Summary, summarize
from tokenmill.steps.build import Build
from tokenmill.steps.publish import Release


@dataclass(frozen=True)
class Report:
    """A release's summary and sections. The first section is the ledger."""

    name: str
    manifest: Manifest
    summary: Summary
    sections: list[Section]

    @classmethod
    def of(cls, build: Build, release: Release) -> "Report":
        summary = summarize(build, release)
        drawn = sections(build, release, summary)
        return cls(dataset_name(build.store.output), release.manifest, summary, drawn)

    def page(self) -> str:
        return render_page(self.name, self.manifest, self.summary, self.sections)
