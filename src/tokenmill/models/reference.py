"""A model, named by its content."""

from tokenmill.frozen import Frozen


class ModelRef(Frozen):
    """`location` is a folder or a hub name, the latter at the commit `revision`. `width` is an embedding's."""

    location: str
    revision: str | None
    digest: str
    width: int | None = None
