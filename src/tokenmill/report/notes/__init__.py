"""Notes: what a run's summary says about a build that may train badly. A sound build has none.

Each note gives the count, the likely cause, and the key that changes it.
"""

from collections.abc import Callable, Iterator

from tokenmill.report.curation import curation_notes
from tokenmill.report.notes.chats import chat_notes
from tokenmill.report.notes.pins import pin_notes
from tokenmill.report.notes.records import record_notes
from tokenmill.report.notes.sources import source_notes
from tokenmill.report.notes.tokenizers import tokenizer_notes
from tokenmill.stages.build import Build
from tokenmill.stages.publish import Release


def check_notes(build: Build, release: Release) -> Iterator[str]:
    if release.is_refused:
        outcome = "This build was not published"
    elif build.force:
        outcome = "--force published this build past a check"
    else:
        outcome = "This release was current already, and stays so, though it fails a check"
    return (f"{outcome}: {failure}." for failure in release.failed_checks)


def operator_notes(build: Build, release: Release) -> Iterator[str]:
    return curation_notes(build, release.sample, release.figures.tallies)


SUBJECTS: list[Callable[[Build, Release], Iterator[str]]] = [
    check_notes,
    source_notes,
    record_notes,
    operator_notes,
    pin_notes,
    tokenizer_notes,
    chat_notes,
]


def notes(build: Build, release: Release) -> list[str]:
    return [note for subject in SUBJECTS for note in subject(build, release)]
