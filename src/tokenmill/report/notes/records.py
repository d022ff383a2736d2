"""Notes on a dataset that holds less than its author probably expects."""

from collections.abc import Iterator

from tokenmill.steps.build import Build
from tokenmill.steps.publish import Release


def record_notes(build: Build, release: Release) -> Iterator[str]:
    for name, split in release.manifest.splits.items():
        if not split.rows:
            yield f"The split {name} is empty."
