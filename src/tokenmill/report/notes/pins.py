"""Notes on what the build has kept from the release before it."""

from collections.abc import Iterator

from tokenmill.core.display import plural, some
from tokenmill.releases.differences import CAN_MOVE_RECORDS
from tokenmill.shards.manifest import NAME, Pin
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
    yield from _unpinned(build, release)
    yield from release.stale_pins


def _unpinned(build: Build, release: Release) -> Iterator[str]:
    """Ids that have changed though nobody asked for it, because the corpus is another one."""
    history, manifest = build.history, release.manifest
    if history.previous is None or history.refit or history.overlaps_previous:
        return
    changed = []
    for name, saved in manifest.tokenizers.items():
        if (
            (before := history.tokenizer(name))
            and _same_settings(before.pin, saved.pin)
            and before.files != saved.files
        ):
            changed.append(f"the {name}")
    for name, labels in manifest.labels.items():
        old = history.labels(name)
        if old and _same_settings(old.pin, labels.pin) and labels.names[: len(old.names)] != old.names:
            changed.append(f"the labels of {name}")
    if changed:
        yield (
            f"The ids of {some(changed)} have changed, since the last release had none of this one's "
            f"{plural(len(history.listing), 'file')}. To keep a trained model's ids, give those of release "
            f"{history.previous.release} as tokenizer.path, or as the field's `names`."
        )


def _same_settings(before: Pin | None, now: Pin | None) -> bool:
    return before is not None and now is not None and before.settings == now.settings
