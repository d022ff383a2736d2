"""Notes on what the build has kept from the release before it."""

from collections.abc import Iterator

from tokenmill.core.display import plural, some
from tokenmill.releases.differences import CAN_MOVE_RECORDS
from tokenmill.shards.manifest import NAME
from tokenmill.stages.build import Build
from tokenmill.stages.publish import Release


def pin_notes(build: Build, release: Release) -> Iterator[str]:
    history = build.history
    if history.previous and history.was_recovered:
        yield (
            f"The output's {NAME} was missing or damaged. The tokenizers, labels and splits were taken from the newest "
            f"whole release, {history.previous.release}."
        )
    if count := release.newly_held_out:
        keys = [key for key in history.changed_keys if key.startswith(CAN_MOVE_RECORDS)]
        yield (
            f"{plural(count, 'former train record')} {'is' if count == 1 else 'are'} now held out, since "
            f"{some(keys) + ' changed' if keys else 'of --refit'}. A model trained on an earlier release has seen "
            "them, so measure only a new model on them."
        )
    yield from _shrunk_splits(build, release)
    yield from release.stale_pins


def _shrunk_splits(build: Build, release: Release) -> Iterator[str]:
    for name, pin in release.manifest.split_pins.items():
        entries = build.store.read_arrays(pin)["found"]
        found, kept = int(entries.sum()), release.figures.records.get(name, 0)
        causes = {"no longer in the files": len(entries) - found, "dropped by this recipe": found - kept}
        if told := [f"{count:,} {'is' if count == 1 else 'are'} {cause}" for cause, count in causes.items() if count]:
            yield (
                f"The split {name} has {kept:,} of its {plural(len(entries), 'pinned record')}: {', and '.join(told)}. "
                "So its loss cannot be compared with that of the whole split. A new size, or --refit, chooses it anew."
            )
