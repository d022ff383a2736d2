"""What a build inherits from the release before it. Above all pins: new data must not change a trained model's ids."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tokenmill.core.errors import DamagedError, InputError
from tokenmill.core.frozen import Frozen
from tokenmill.core.storage.folder import File, Folder
from tokenmill.core.storage.store import Store, digest_of_json
from tokenmill.releases.inputs import Inputs, ListedFile, changed_files
from tokenmill.releases.keys import Change, changes
from tokenmill.releases.splits import RANGES, Ranges, changed_ranges, first_ranges, ranges_in
from tokenmill.releases.stores import masked_kinds
from tokenmill.shards.manifest import LabelMap, Manifest, Pin, SavedTokenizer
from tokenmill.shards.release_folders import Located


def settings_of(spec: Frozen) -> str:
    """Defaults are left out, so that a key added by a later version unpins nothing."""
    return digest_of_json([dict(spec)["kind"], spec.model_dump(mode="json", exclude_defaults=True)])


@dataclass(frozen=True)
class History:
    """The `previous` release of an output, if any, beside this build's files and stored recipe.

    That release `was_recovered` if it is not the one that the output's manifest names, since that is lost. An output
    without one takes its pins from the `base`, if its recipe is a variant of another.
    """

    output: Folder
    previous: Manifest | None
    was_recovered: bool
    listing: Sequence[ListedFile]
    recipe: Mapping[str, Any]
    refit: bool
    base: Located | None = None

    @property
    def pinned(self) -> Manifest | None:
        """The release whose pins this build starts with."""
        return self.previous or (self.base.manifest if self.base else None)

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
        if self._drawn_alike is None:
            return first_ranges(self.recipe["splits"])
        return changed_ranges(ranges_in(self._drawn_alike.recipe), self.recipe["splits"])

    @property
    def _drawn_alike(self) -> Manifest | None:
        pinned = self.pinned
        return pinned if pinned and not self.refit and pinned.recipe["seed"] == self.recipe["seed"] else None

    def split_pins(self, store: Store) -> dict[str, File]:
        """The pins of the sized splits that still have their size, each whole in the output."""
        if (pinned := self._drawn_alike) is None:
            return {}
        before, now = pinned.recipe["splits"], self.recipe["splits"]
        pins = {name: pin for name, pin in pinned.split_pins.items() if before[name] == now.get(name)}
        self._borrow(pins.values(), store)
        for name, pin in pins.items():
            try:
                store.restore(pin)
            except DamagedError:
                raise InputError(
                    f"{self._pinned_in}/{pin.path}: the pin of the split {name} is damaged, and the store has no copy. "
                    "Put it back from a backup, or choose the split anew: with another size, or with --refit."
                ) from None
        return pins

    @property
    def _pinned_in(self) -> Folder:
        return self.base.folder if self.base and not self.previous else self.output

    def _borrow(self, files: Iterable[File], store: Store) -> None:
        """Copy files of the base's release to the store, from where they can be restored as if they were ours."""
        for file in files if self._pinned_in is not self.output else ():
            with suppress(DamagedError):  # a shared store may have it all the same
                store.put([self._pinned_in.read_checked(file)])

    def recipe_with_ranges(self) -> dict[str, Any]:
        """What this build's manifest keeps."""
        if self.split_ranges == first_ranges(self.recipe["splits"]):
            return dict(self.recipe)
        return {**self.recipe, RANGES: [one.model_dump() for one in self.split_ranges]}

    @property
    def masks_more(self) -> bool:
        """Whether `pii` now masks a kind of address that it did not in the pinned release."""
        return self.pinned is not None and not masked_kinds(self.recipe) <= masked_kinds(self.pinned.recipe)

    def tokenizer(self, name: str) -> SavedTokenizer | None:
        return self.pinned.tokenizers.get(name) if self.pinned else None

    def labels(self, field: str) -> LabelMap | None:
        return self.pinned.labels.get(field) if self.pinned else None

    def new_pin(self, settings: str, data: str, store: Store) -> Pin:
        listing = [Inputs(self.listing, ()).dump()]
        store.put(listing)
        return Pin(settings=settings, data=data, inputs=store.publish_one("inputs.json", listing))

    def standing_pin(self, pin: Pin | None, settings: str, store: Store) -> Pin | None:
        """The pin, unless its settings have changed or the user asks to refit. No change of the data ends one."""
        if pin is None or self.refit or pin.settings != settings:
            return None
        tokenizers = (one for one in self.pinned.tokenizers.values() if one.pin == pin) if self.pinned else ()
        self._borrow([pin.inputs, *(file for one in tokenizers for file in one.files.values())], store)
        try:
            store.restore(pin.inputs)
        except DamagedError:  # only its list of files is lost
            return self.new_pin(pin.settings, pin.data, store)
        return pin
