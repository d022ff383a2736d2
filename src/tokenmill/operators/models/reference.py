"""A model as a recipe asks for it, and as it was found."""

from typing import Annotated

from tokenmill.frozen import Frozen
from tokenmill.settings import UNLESS_GIVEN


class ModelSpec(Frozen):
    """A model's name, and the settings that decide its values. `kind` is the operator's."""

    model: str
    revision: str | None = None
    max_tokens: int | None = None
    kind: str
    label: Annotated[str | int | None, UNLESS_GIVEN] = None


class ModelRef(Frozen):
    """A model, named by its content: `digest` covers the files that decide its values, wherever they lie.

    `location` is a folder, or a hub name at the commit `revision`. `width` is an embedding's.
    """

    location: str
    revision: str | None
    digest: str
    width: int | None = None
