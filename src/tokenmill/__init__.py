"""tokenmill: raw text in, token shards out. `tokenmill.open` reads what a run has built."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tokenmill.core.errors import InputError, TokenmillError

if TYPE_CHECKING:
    from tokenmill.loaders.dataset import Dataset
    from tokenmill.report.sample import Sample

__all__ = ["InputError", "TokenmillError", "open", "preview"]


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


def preview(
    what: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | Mapping[str, Any], records: int = 1000
) -> "Sample":
    """Look at so many records of some files, or try a recipe or its keys on as many of each source.

    The result's `records` are dicts that pandas takes, and a notebook shows its report. It starts no server.
    """
    from tokenmill.report.previewing import preview_of

    if not isinstance(what, Mapping):
        what = [os.fspath(one) for one in ([what] if isinstance(what, str | os.PathLike) else what)]
    return preview_of(what, records, with_records=True)
