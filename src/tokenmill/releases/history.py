"""What a build inherits from the release before it. Above all pins: new data must not change a trained model's ids."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tokenmill.core.errors import DamagedError
from tokenmill.core.frozen import Frozen
from tokenmill.core.storage.folder import Folder
from tokenmill.core.storage.store import Store, digest_of_json
from tokenmill.releases.inputs import Inputs, ListedFile, changed_files
from tokenmill.releases.keys import Change, changes
from tokenmill.releases.splits import RANGES, Ranges, changed_ranges, first_ranges, ranges_in
from tokenmill.releases.stores import masked_kinds
from tokenmill.shards.manifest import LabelMap, Manifest, Pin, SavedTokenizer


def settings_of(spec: Frozen) -> str:
    """Defaults are left out, so that a key added by a later version unpins nothing."""
    return digest_of_json([dict(spec)["kind"], spec.model_dump(mode="json", exclude_defaults=True)])


@dataclass(frozen=True)
class History:
    """The `previous` release of an output, if any, beside this build's files and stored recipe.

    That release `was_recovered` if it is not the one that the output's manifest names, since that is lost.
    """

    output: Folder
    previous: Manifest | None
    was_recovered: bool
    listing: Sequence[ListedFile]
    recipe: Mapping[str, Any]
    refit: bool

    @cached_property
    def previous_files(self) -> Sequence[ListedFile] | None:
        """None if there is no previous release, or if its list is lost."""
        if self.previous:
            with suppress(DamagedError):
                return Inputs.parse(self.output.read_checked(self.previous.inputs)).files
        return None

    @cached_property
    def changed_files(self) -> dict[str, str]:
        """What has happened to each input file since the previous release."""
        return {} if self.previous_files is None else changed_files(self.previous_files, self.listing)

    @cached_property
    def changed_values(self) -> list[Change]:
        """The recipe's keys that differ from the previous release's."""
        if self.previous is None:
            return []
        return list(changes({key: value for key, value in self.previous.recipe.items() if key != RANGES}, self.recipe))

    @property
    def changed_keys(self) -> list[str]:
        return [change.key for change in self.changed_values]

    @property
    def is_as_before(self) -> bool:
        """Whether the user asks for just what made the previous release, so that only the data can differ."""
        return not self.changed_values and not self.refit

    @cached_property
    def split_ranges(self) -> Ranges:
        """They are pinned until a refit, or a new seed."""
        if self.previous is None or self.refit or "seed" in self.changed_keys:
            return first_ranges(self.recipe["splits"])
        return changed_ranges(ranges_in(self.previous.recipe), self.recipe["splits"])

    def recipe_with_ranges(self) -> dict[str, Any]:
        """What this build's manifest keeps."""
        if self.split_ranges == first_ranges(self.recipe["splits"]):
            return dict(self.recipe)
        return {**self.recipe, RANGES: [one.model_dump() for one in self.split_ranges]}

    @property
    def masks_more(self) -> bool:
        """Whether `pii` now masks a kind of address that it did not in the previous release."""
        return self.previous is not None and not masked_kinds(self.recipe) <= masked_kinds(self.previous.recipe)

    def tokenizer(self, name: str) -> SavedTokenizer | None:
        return self.previous.tokenizers.get(name) if self.previous else None

    def labels(self, field: str) -> LabelMap | None:
        return self.previous.labels.get(field) if self.previous else None

    def new_pin(self, settings: str, data: str, store: Store) -> Pin:
        listing = [Inputs(self.listing, ()).dump()]
        store.put(listing)
        return Pin(settings=settings, data=data, inputs=store.publish_one("inputs.json", listing))

    def standing_pin(self, pin: Pin | None, settings: str, store: Store) -> Pin | None:
        """The pin, unless its settings have changed or the user asks to refit. No change of the data ends one."""
        if pin is None or self.refit or pin.settings != settings:
            return None
        try:
            store.restore(pin.inputs)
        except DamagedError:  # only its list of files is lost
            return self.new_pin(pin.settings, pin.data, store)
        return pin
