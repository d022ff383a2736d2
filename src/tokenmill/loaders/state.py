"""A loader's saved position. It is the same on every rank, so any rank's copy resumes them all."""

from collections.abc import Mapping
from typing import Any

from pydantic import NonNegativeInt, PositiveInt, ValidationError

from tokenmill.core.errors import InputError
from tokenmill.core.frozen import Frozen
from tokenmill.loaders.shards import Shards
from tokenmill.shards.manifest import find_manifest

VERSION = 2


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


def validate_state(saved: Mapping[str, Any], current: State, shards: Shards) -> State:
    """Parse a saved state. It is refused unless it has the same rows and order as the loader's `current` one."""
    if isinstance(saved, Mapping) and saved.get("version", VERSION) not in range(1, VERSION + 1):
        raise InputError(
            f"This loader state has version {saved['version']!r}, and this tokenmill reads up to {VERSION}. "
            "Resume with the tokenmill that saved it."
        )
    damaged = InputError("This is not a loader state, or a damaged one. Pass what state_dict() returned.")
    try:
        state = State.model_validate(saved)
    except ValidationError:
        raise damaged from None
    if not _has_same_rows(state, current, shards):
        raise InputError(
            f"This loader state is from other data: {state.split} of release {state.release}, not {current.split} of "
            f"{current.release}. Give tokenmill.open that split and release, or start afresh."
        )
    for name, value in current.settings.items():
        if state.settings.get(name) != value:
            raise InputError(
                f"This loader state was saved with {name} = {state.settings.get(name)!r}, not {value!r}, "
                "which gives another order. Resume with the same value, or start afresh."
            )
    if len(state.bucket_batch_sizes) != len(current.bucket_batch_sizes):
        raise damaged
    return state


def _has_same_rows(state: State, current: State, shards: Shards) -> bool:
    if state.split != current.split:
        return False
    if state.release == current.release:
        return True
    digests = state.digests
    if not digests and (manifest := find_manifest(shards.folder, state.release)) and state.split in manifest.splits:
        digests = manifest.row_digests(state.split)
    return bool(digests.items() & current.digests.items())
