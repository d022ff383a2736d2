"""What an export writes apart: each split as it is stored, but of a mixed train split, each phase's rows in order.

That order is the loader's, with its default seed, so the files hold what `open(phase=)` gives.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from tokenmill.core.display import plural, some
from tokenmill.core.settings import TRAIN
from tokenmill.loaders.collate import read_rows
from tokenmill.loaders.epoch import phases_of
from tokenmill.loaders.mix import Shares
from tokenmill.loaders.options import shares_of
from tokenmill.loaders.order.plain import MixOrder
from tokenmill.loaders.shards import Shards
from tokenmill.releases.exports.base import Export
from tokenmill.shards.columns import Rows
from tokenmill.shards.manifest import Phase

_TOKENS_AT_ONCE = 1 << 24
_MOST_ROWS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Portion:
    """`name` is that of its files: the split's, or `train.anneal` for one of several phases."""

    split: str
    name: str
    order: MixOrder | None = None

    def mixed_rows(self, shards: Shards) -> Iterator[Rows]:
        assert self.order is not None
        width = shards.manifest.layout.row_length or shards.split.tokens // shards.split.rows + 1
        step = min(max(_TOKENS_AT_ONCE // width, 1), _MOST_ROWS_AT_ONCE)
        for first in range(0, len(self.order), step):
            yield read_rows(shards, self.order.rows_between(first, min(first + step, len(self.order))))


def portions(export: Export) -> list[Portion]:
    found, phases = [], phases_of(export.manifest)
    for split, shards in export.splits.items():
        if split != TRAIN or not phases:
            found.append(Portion(split, split))
            continue
        _check_digests(shards, {name for phase in phases for name in phase.weights})
        for number, phase in enumerate(phases):
            shares = shares_of(shards, phase=number) if export.manifest.mix else Shares(weights=phase.weights)
            found.append(
                Portion(split, f"{split}.{phase.name}" if len(phases) > 1 else split, MixOrder(shards, shares))
            )
        if len(phases) > 1:
            names = ", ".join(portion.name for portion in found[-len(phases) :])
            export.usage.append(f"Train on the phases in this order: {names}.")
        if not export.manifest.mix:
            export.notes += _left_out(shards, phases[0])
    return found


def _check_digests(shards: Shards, sources: set[str]) -> None:
    """Single rows are read from maps, which only the cache of remote shards checks."""
    for shard in () if shards.is_remote else shards.split.shards:
        if shards.manifest.sources[shard.source].name in sources:
            for file in (*shards.row_files(shard).values(), shard.plan):
                shards.checked(file)


def _left_out(shards: Shards, epoch: Phase) -> Iterator[str]:
    short = {name: rows - epoch.rows[name] for name, rows in shards.source_rows.items()}
    if missing := [f"{plural(count, 'row')} of {name}" for name, count in short.items() if count > 0]:
        yield (
            f"train holds one epoch under the sources' weights, which repeats some rows and leaves out {some(missing)}"
            ". To choose how many rows there are, give the recipe a `mix`."
        )
