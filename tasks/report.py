"""Report: the page in the output folder, and the same sections as artifacts filed under the dataset."""

from prefect.artifacts import create_markdown_artifact, create_table_artifact

from tokenmill.display import literal
from tokenmill.manifest import Manifest
from tokenmill.releases.output import REPORT
from tokenmill.report.blocks import Samples, Section, Table
from tokenmill.report.markdown import render_heading, render_section
from tokenmill.report.page import render_page
from tokenmill.report.quality import tokenizer_quality
from tokenmill.report.sections import sections
from tokenmill.report.summary import Summary, summarize
from tokenmill.steps.assemble import Built
from tokenmill.tasks.runner import TaskRunner, dataset_key
from tokenmill.tasks.stages import run_as_task


def report_release(built: Built, manifest: Manifest, run: TaskRunner) -> Summary:
    job = built.job

    def work() -> Summary:
        quality = tokenizer_quality(built)
        summary = summarize(built, manifest, run.counts(), quality, run.notes)
        drawn = sections(built, manifest, summary, quality)
        job.store.output.write(REPORT, [render_page(job.name, manifest, summary, drawn).encode()])
        for section in drawn:
            heading = render_heading(job.name, summary) + "\n\n" if section.key == "summary" else ""
            record(section, dataset_key(job.store.output), heading)
        return summary

    return run_as_task("report", work)


def record(section: Section, dataset: str, heading: str = "") -> None:
    """One artifact. Corpus text goes into table artifacts where it can, since their cells are literal."""
    key, (first, *others) = f"{dataset}-{section.key}", section.blocks
    if others or not isinstance(first, Table | Samples) or not first.name:
        create_markdown_artifact(heading + render_section(section), key=key, description=f"{section.title}.")
        return
    header, rows = (first.header, first.rows) if isinstance(first, Table) else (("Row", "text"), first.texts)
    cells = [[literal(cell, lines=True) if isinstance(cell, str) else cell for cell in row] for row in rows]
    table = [dict(zip(header, row, strict=True)) for row in cells]
    create_table_artifact(table, key=key, description=f"{section.title}. {first.caption}".strip())
