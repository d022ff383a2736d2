"""What a build inherits from the release before it. Above all pins: new data must not change a trained model's ids."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tokenmill.errors import DamagedError
from tokenmill.frozen import Frozen
from tokenmill.manifest import LabelMap, Manifest, Pin, SavedTokenizer
from tokenmill.recipe.changes import changed_keys
from tokenmill.releases.inputs import Inputs, ListedFile, changed_files
from tokenmill.storage.folder import Folder
from tokenmill.storage.store import Store, digest_of_json


def settings_of(spec: Frozen) -> str:
    """Defaults are left out, so that a key added by a later version unpins nothing."""
    return digest_of_json([dict(spec)["kind"], spec.model_dump(mode="json", exclude_defaults=True)])


@dataclass(frozen=True)
class History:
    """The `previous` release of an output, if any, beside this build's files and stored recipe."""

    output: Folder
    previous: Manifest | None
    listing: Sequence[ListedFile]
    recipe: Mapping[str, Any]
    refit: bool

    @cached_property
    def changed_files(self) -> dict[str, str]:
        """What has happened to each input file since the previous release."""
        if self.previous is None:
            return {}
        try:
            return changed_files(Inputs.parse(self.output.read_checked(self.previous.inputs)).files, self.listing)
        except DamagedError:
            return {}

    @cached_property
    def changed_keys(self) -> list[str]:
        """The recipe's keys that differ from the previous release's."""
        return list(changed_keys(self.previous.recipe, self.recipe)) if self.previous else []

    def tokenizer(self, name: str) -> SavedTokenizer | None:
        return self.previous.tokenizers.get(name) if self.previous else None

    def labels(self, field: str) -> LabelMap | None:
        return self.previous.labels.get(field) if self.previous else None

    def new_pin(self, settings: str, data: str, store: Store) -> Pin:
        listing = [Inputs(self.listing, ()).dump()]
        store.keep(listing)
        return Pin(settings=settings, data=data, inputs=store.ship_one("inputs.json", listing))

    def standing_pin(self, pin: Pin | None, settings: str, store: Store, *, needs_files: bool = True) -> Pin | None:
        """The pin, unless its settings changed, the user asks to refit, or no file that it was fitted on remains."""
        if pin is None or self.refit or pin.settings != settings:
            return None
        try:
            store.restore(pin.inputs)
            before = Inputs.parse(store.read(pin.inputs)).files
        except DamagedError:
            # With the list lost, keeping the ids is the safe choice.
            return self.new_pin(pin.settings, pin.data, store)
        names, contents = {file.name for file in self.listing}, {file.fingerprint for file in self.listing}
        remains = any(file.name in names or file.fingerprint in contents for file in before)
        return pin if remains or not needs_files else None
