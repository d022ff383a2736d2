"""A loader's saved position. It is the same on every rank, so any rank's copy resumes them all."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic import NonNegativeInt, PositiveInt, ValidationError

from tokenmill.core.display import shorten
from tokenmill.core.errors import InputError
from tokenmill.core.frozen import Frozen
from tokenmill.loaders.draws import Given
from tokenmill.loaders.fingerprints import Fingerprint
from tokenmill.loaders.shards import Shards
from tokenmill.shards.manifest import find_manifest

VERSION = 3
DAMAGED = "This is not a loader state, or a damaged one. Pass what state_dict() returned."
_CONTINUE = "To go on under the new one, with no row repeated, use continue_from"


class Place(Frozen):
    """How far a source had come: so many `draws` of its shuffle, which skips the rows that were `given` before.

    Before those, it had given so many whole `passes`.
    """

    draws: NonNegativeInt = 0
    given: Given | None = None
    passes: NonNegativeInt = 0


class Progress(Frozen):
    """A source's place in each bucket, in the shuffle that `stream` keys. Other layouts are one bucket."""

    source: Fingerprint
    stream: int
    places: list[Place]
    unfinished: tuple[NonNegativeInt, NonNegativeInt] | None = None
    """With lanes, a group that has been drawn, by its number in the source, and how many of its steps were given."""


class Continued(Frozen):
    """Where `continue_from` took up a run: at this `position` of the mix, after so many `steps`.

    `sources` has those of the split in their order, and then those that earlier releases had.
    """

    position: NonNegativeInt
    steps: NonNegativeInt
    sources: list[Progress]
    had: list[list[NonNegativeInt]] = []
    """How many rows each of the split's sources had given of each bucket, if the order depends on that."""
    epoch_steps: NonNegativeInt = 0
    """How many of the `steps` were of the last epoch. With buckets, the position does not say."""

    def owed(self, sizes: Sequence[int]) -> list[int]:
        """How many rows each source must still give, to have given them all."""
        return [max(size - sum(had), 0) for size, had in zip(sizes, self.had, strict=True)]


class State(Frozen):
    """Which rows a loader reads, in which order, and how far it has come."""

    version: int = VERSION
    release: str
    split: str
    digests: dict[str, str] = {}
    """Of the split's rows, in each format. A state of version 1 has none, and names its rows by `release` alone."""
    settings: dict[str, Any]
    """The options that decide the order. Sizes are those of all ranks together."""
    bucket_batch_sizes: list[PositiveInt]
    """What `max_tokens` comes to is rounded for each rank. Other ranks must go on with these sizes, not their own."""
    epoch: NonNegativeInt
    step: NonNegativeInt
    group: NonNegativeInt
    group_step: NonNegativeInt
    sources: list[Fingerprint] = []
    """Since version 3, as the keys below are."""
    lanes: PositiveInt = 1
    bucket_starts: list[int] = []
    continued: Continued | None = None


def parse_state(saved: Mapping[str, Any]) -> State:
    if isinstance(saved, Mapping) and saved.get("version", VERSION) not in range(1, VERSION + 1):
        raise InputError(
            f"This loader state has version {saved['version']!r}, and this tokenmill reads up to {VERSION}. "
            "Resume with the tokenmill that saved it."
        )
    try:
        state = State.model_validate(saved)
    except ValidationError:
        raise InputError(DAMAGED) from None
    if continued := state.continued:
        buckets = {*map(len, continued.had), *(len(source.places) for source in continued.sources)}
        is_counted = len(continued.had) == len(state.sources) or not (continued.had or state.bucket_starts)
        is_whole = is_counted and 0 < len(state.sources) <= len(continued.sources)
        if not is_whole or buckets != {len(state.bucket_batch_sizes)}:
            raise InputError(DAMAGED)
    return state


def check_resumable(state: State, current: State, shards: Shards) -> None:
    """Refuse a saved state unless it has the same rows and order as the loader's `current` one."""
    if not has_same_rows(state, current, shards):
        raise InputError(
            f"This loader state is from other data: {state.split} of release {state.release}, not {current.split} of "
            f"{current.release}. Give tokenmill.open that split and release, or start afresh."
            + f" {_CONTINUE}."
            * (state.split == current.split)
        )
    refuse_other_settings(state, current, current.settings)
    names, own = ([source.name for source in one.sources] for one in (state, current))
    if names and names != own and (current.settings["weights"] or current.settings["mix"]):
        raise InputError(f"The sources have other names than in this loader state, and so another mix. {_CONTINUE}.")
    if len(state.bucket_batch_sizes) != len(current.bucket_batch_sizes):
        raise InputError(DAMAGED)


def refuse_other_settings(state: State, current: State, names: Iterable[str]) -> None:
    for name in names:
        if (saved := state.settings.get(name)) != (value := current.settings[name]):
            raise InputError(
                f"This loader state was saved with {name} = {shorten(repr(saved), 200)}, not "
                f"{shorten(repr(value), 200)}, which gives another order. Resume with the same value, or start afresh."
                + f" {_CONTINUE}."
                * (name in ("weights", "mix"))
            )


def has_same_rows(state: State, current: State, shards: Shards) -> bool:
    if state.split != current.split:
        return False
    if state.release == current.release:
        return True
    digests = state.digests
    if not digests and (manifest := find_manifest(shards.folder, state.release)) and state.split in manifest.splits:
        digests = manifest.row_digests(state.split)
    return bool(digests.items() & current.digests.items())
