"""A build's report, made as the report task makes it."""

from dataclasses import dataclass

from tests.support.building import job_of, release
from tokenmill.report.blocks import Section
from tokenmill.report.markdown import render_heading, render_section
from tokenmill.report.page import render_page
from tokenmill.report.quality import tokenizer_quality
from tokenmill.report.sections import sections
from tokenmill.report.summary import Summary, summarize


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
    job = job_of(folder, recipe, *overrides, **options)
    built, manifest, counts = release(job)
    quality = tokenizer_quality(built)
    summary = summarize(built, manifest, counts, quality)
    drawn = sections(built, manifest, summary, quality)
    markdown = "\n\n".join([render_heading(job.name, summary), *map(render_section, drawn)])
    return Report(
        summary, {some.key: some for some in drawn}, render_page(job.name, manifest, summary, drawn), markdown
    )
