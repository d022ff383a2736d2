"""A model, named by its content."""

from tokenmill.frozen import Frozen


class ModelRef(Frozen):
    """`location` is a folder, or a hub name at the commit `revision`. `width` is an embedding's.

    `digest` covers the files that decide the model's values, and is the same wherever they lie.
    """

    location: str
    revision: str | None
    digest: str
    width: int | None = None
