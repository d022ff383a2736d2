"""The base of every value that is checked, hashed, stored or passed between tasks."""

from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    # Validators are built on first use, so that a command pays only for the models it touches.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
