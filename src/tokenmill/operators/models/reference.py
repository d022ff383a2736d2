"""A model as a recipe asks for it, and as it was found."""

from typing import Literal

from tokenmill.core.frozen import Frozen

Precision = Literal["float32", "bfloat16"]
"""What a model computes in, on any device. Its head always computes in float32."""

USUAL_WINDOW = 2048
"""The most tokens that perplexity reads at once. A context of 100,000 would need more memory than most GPUs have."""


class ModelSpec(Frozen):
    """A model's name, and the settings that decide its values. `kind` is the operator's."""

    model: str
    revision: str | None = None
    max_tokens: int | None = None
    kind: str
    label: str | int | None = None
    precision: Precision = "float32"
    window: int = USUAL_WINDOW


class ModelRef(Frozen):
    """A model, named by its content: `digest` covers the files that decide its values, wherever they lie.

    `location` is a folder, or a hub name at the commit `revision`. `width` is an embedding's.
    """

    location: str
    revision: str | None
    digest: str
    width: int | None = None
