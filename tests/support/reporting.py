"""A build's report, made as the report task makes it."""

from dataclasses import dataclass

from tests.support.building import build_release
from tokenmill.core.blocks import Section
from tokenmill.report import report as reports
from tokenmill.report.markdown import render_section
from tokenmill.report.summary import Summary


@dataclass
class Report:
    summary: Summary
    sections: dict[str, Section]
    page: str
    markdown: str

    def table(self, key, number=0):
        """One table of a section, as a dict for each row."""
        block = self.sections[key].blocks[number]
        return [dict(zip(block.header, row, strict=True)) for row in block.rows]

    @property
    def notes(self):
        return " ".join(self.summary.notes)


def report(folder, recipe, *overrides, **options):
    made = reports.Report.of(*build_release(folder, recipe, *overrides, **options))
    markdown = "\n\n".join([made.heading(), *map(render_section, made.sections)])
    return Report(made.summary, {some.key: some for some in made.sections}, made.page(), markdown)
