"""A loader's saved position. It is the same on every rank, so any rank's copy resumes them all."""

from collections.abc import Mapping
from typing import Any

from pydantic import NonNegativeInt, PositiveInt, ValidationError

from tokenmill.core.errors import InputError
from tokenmill.core.frozen import Frozen

VERSION = 1


class State(Frozen):
    version: int = VERSION
    release: str
    split: str
    settings: dict[str, Any]
    """The options that decide the order. Sizes are those of all ranks together."""
    bucket_batch_sizes: list[PositiveInt]
    """What `max_tokens` comes to is rounded for each rank. Other ranks must go on with these sizes, not their own."""
    epoch: NonNegativeInt
    step: NonNegativeInt
    group: NonNegativeInt
    group_step: NonNegativeInt

    def resumed_from(self, saved: Mapping[str, Any]) -> "State":
        """The saved state, if it is of the same data and order as this one."""
        if isinstance(saved, Mapping) and saved.get("version", VERSION) != VERSION:
            raise InputError(
                f"This loader state has version {saved['version']!r}, and this tokenmill reads {VERSION}. "
                "Resume with the tokenmill that saved it."
            )
        damaged = InputError("This is not a loader state, or a damaged one. Pass what state_dict() returned.")
        try:
            state = State.model_validate(saved)
        except ValidationError:
            raise damaged from None
        if (state.release, state.split) != (self.release, self.split):
            raise InputError(
                f"This loader state is from other data: {state.split} of release {state.release}, not {self.split} of "
                f"{self.release}. Give tokenmill.open that split and release, or start afresh."
            )
        for name, value in self.settings.items():
            if state.settings.get(name) != value:
                raise InputError(
                    f"This loader state was saved with {name} = {state.settings.get(name)!r}, not {value!r}, "
                    "which gives another order. Resume with the same value, or start afresh."
                )
        if len(state.bucket_batch_sizes) != len(self.bucket_batch_sizes):
            raise damaged
        return state
