"""Notes on the recipe's `checks`."""

from collections.abc import Iterator

from tokenmill.stages.build import Build
from tokenmill.stages.publish import Release


def check_notes(build: Build, release: Release) -> Iterator[str]:
    outcome = "This build was not published" if release.is_refused else "--force published this build past a check"
    return (f"{outcome}: {failure}." for failure in release.failed_checks)
