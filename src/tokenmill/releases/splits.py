"""The splits' ranges, which a release pins, and the records that a change has moved out of train.

Each record draws a number from 0 to 1. A held-out split owns some ranges of those numbers, and train has the rest.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tokenmill.core.ragged import Array, offsets_of
from tokenmill.core.settings import TRAIN
from tokenmill.core.storage import arrays
from tokenmill.engine.splits import SplitRange
from tokenmill.releases.inputs import Inputs
from tokenmill.shards.manifest import Shard
from tokenmill.shards.release_folders import Located

RANGES = "split_ranges"
"""The key of a stored recipe that has the ranges, if they are not those of a first build."""

_DIGITS = 12
_LINE_BITS = 40

Ranges = tuple[SplitRange, ...]


def _shares_among(splits: Mapping[str, Any]) -> dict[str, float]:
    """The held-out splits of a stored recipe, but for those that have a size, in the order of their names."""
    return {name: share for name, share in sorted(splits.items()) if name != TRAIN and not isinstance(share, dict)}


def first_ranges(splits: Mapping[str, Any]) -> Ranges:
    """One range for each split that has a share, from 0 up."""
    held_out = _shares_among(splits)
    bounds = pairwise([0, *accumulate(held_out.values())])
    return tuple(SplitRange(split=name, start=at[0], stop=at[1]) for name, at in zip(held_out, bounds, strict=True))


def ranges_in(stored_recipe: Mapping[str, Any]) -> Ranges:
    if RANGES in stored_recipe:
        return tuple(map(SplitRange.model_validate, stored_recipe[RANGES]))
    return first_ranges(stored_recipe["splits"])


def changed_ranges(pinned: Ranges, splits: Mapping[str, Any]) -> Ranges:
    """The pinned ranges, fitted to new shares. A split that shrinks gives train what it took last.

    One that grows takes from train, and only when train has run out from what the others have just given up. With
    dev at 0-0.05 and test at 0.05-0.1, a dev of 0.1 adds 0.1-0.15.
    """
    first, shares = first_ranges(splits), _shares_among(splits)
    owned: dict[str, list[tuple[float, float]]] = {}
    given_up = [(one.start, one.stop) for one in pinned if one.split not in shares]
    for name in (one.split for one in first):
        had = [(one.start, one.stop) for one in pinned if one.split == name]
        owned[name] = _take(had, shares[name])
        given_up += had
    free = [*_gaps(pinned), *sorted(given_up)]
    for name, ranges in owned.items():
        for start, stop in _take(free, shares[name] - sum(stop - start for start, stop in ranges)):
            joins_last = bool(ranges) and _same(ranges[-1][1], start)
            ranges.append((ranges.pop()[0] if joins_last else start, stop))
    changed = tuple(SplitRange(split=name, start=at[0], stop=at[1]) for name in owned for at in owned[name])
    is_first = len(changed) == len(first) and all(
        _same(one.start, other.start) and _same(one.stop, other.stop) for one, other in zip(changed, first, strict=True)
    )
    return first if is_first else changed


def _same(one: float, other: float) -> bool:
    return round(one - other, _DIGITS) == 0


def _take(ranges: list[tuple[float, float]], width: float) -> list[tuple[float, float]]:
    """Remove so much from the front of a list of ranges, and give it."""
    taken = []
    while ranges and round(width, _DIGITS) > 0:
        start, stop = ranges.pop(0)
        if round(stop - start - width, _DIGITS) > 0:
            ranges.insert(0, (cut := round(start + width, _DIGITS), stop))
            stop = cut
        taken.append((start, stop))
        width -= stop - start
    return taken


def _gaps(ranges: Ranges) -> Iterator[tuple[float, float]]:
    edges = [0.0, *sorted(edge for one in ranges for edge in (one.start, one.stop)), 1.0]
    return ((start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True) if not _same(start, stop))


def count_newly_held_out(before: Located, now: Located, split: str = TRAIN) -> int:
    """How many records were in train, or in `split`, before, and are in another that is held out now.

    Files that were edited are not counted.
    """
    numbers: dict[str, int] = {}

    def origins(release: Located, shards: Sequence[Shard]) -> Iterator[Array]:
        """Each record as one number, made of its file's content and its line."""
        inputs = Inputs.parse(release.folder.read_checked(release.manifest.inputs))
        contents = [file.fingerprint for file in inputs.files] + [f"{m.fingerprint} {m.name}" for m in inputs.members]
        files = np.array([numbers.setdefault(content, len(numbers)) for content in contents])
        for shard in shards:
            stored = arrays.unpack(release.folder.read_checked(shard.origins))
            later = stored.get("part", np.zeros(1, np.int64)).astype(np.int64)  # only a merged shard has any
            parts = inputs.parts[shard.part : shard.part + int(later.max()) + 1]
            pieces = offsets_of(np.array([len(part) for part in parts]))[later] + stored["piece"]
            file, first_line = np.array([piece for part in parts for piece in part])[pieces].T
            yield (files[file] << _LINE_BITS) + first_line + stored["line"].astype(np.int64)

    def held_out(release: Located) -> Array:
        splits = release.manifest.splits.items()
        shards = [shard for name, one in splits if name not in (TRAIN, split) for shard in one.shards]
        return np.unique(np.concatenate([np.zeros(0, np.int64), *origins(release, shards)]))

    if split not in before.manifest.splits or not len(newly := np.setdiff1d(held_out(now), held_out(before))):
        return 0
    was_train = np.zeros(len(newly), bool)
    for records in origins(before, before.manifest.splits[split].shards):
        positions = np.minimum(np.searchsorted(newly, records), len(newly) - 1)
        was_train[positions[newly[positions] == records]] = True
    return int(was_train.sum())
