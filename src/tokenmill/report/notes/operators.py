"""Notes that the operators themselves have to give."""

from collections.abc import Iterator

from tokenmill.report.curation import curation_notes
from tokenmill.stages.build import Build
from tokenmill.stages.publish import Release


def operator_notes(build: Build, release: Release) -> Iterator[str]:
    yield from release.absent_columns
    yield from curation_notes(build, release.sample, release.figures.tallies)
