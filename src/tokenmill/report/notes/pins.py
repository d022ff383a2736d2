"""Notes on what the build has kept from the release before it."""

from collections.abc import Iterator

from tokenmill.steps.build import Build
from tokenmill.steps.labels import digest_of_labels
from tokenmill.steps.publish import Release
from tokenmill.steps.tokenizer import digest_of_text
from tokenmill.tokenizers.settings import TrainedSpec


def pin_notes(build: Build, release: Release) -> Iterator[str]:
    manifest, parts = release.manifest, release.parts
    for name, saved in manifest.tokenizers.items():
        trained = isinstance(build.recipe.tokenizers[name], TrainedSpec)
        if trained and saved.pin and saved.pin.data != digest_of_text(build, name, parts):
            yield f"The pinned {name} was reused, though the data has changed. --refit trains it again."
    for name, labels in manifest.labels.items():
        if labels.pin and labels.pin.data != digest_of_labels(name, parts):
            yield f"The pinned labels of {name} were reused, though the data has changed. --refit numbers them anew."
