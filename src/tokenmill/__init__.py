"""tokenmill: raw text in, token shards out. `tokenmill.open` reads what a run has built."""

import os
from typing import TYPE_CHECKING

from tokenmill.core.errors import InputError, TokenmillError

if TYPE_CHECKING:
    from tokenmill.loaders.dataset import Dataset

__all__ = ["InputError", "TokenmillError", "open"]


def open(
    path: str | os.PathLike[str],
    split: str = "train",
    *,
    release: str | None = None,
    cache_size: int | str | None = None,
    source: str | None = None,
    phase: str | None = None,
) -> "Dataset":
    """Open one split of the dataset in a folder or at a URL: its current release, or the one named.

    `cache_size`, such as "50GB", bounds this machine's copies of remote shards. `source` keeps only that source's
    rows, and `phase` gives those of one phase of the recipe's `mix`.
    """
    from tokenmill.loaders.dataset import Dataset

    return Dataset(os.fspath(path), split, release=release, cache_size=cache_size, source=source, phase=phase)
