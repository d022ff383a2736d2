"""What the first epoch of a release's train split holds, under its recipe's mix or weights. No shard is read."""

from typing import Literal

from tokenmill.core.settings import TRAIN
from tokenmill.loaders.mix import Shares
from tokenmill.shards.manifest import Manifest, Phase


def train_sums(manifest: Manifest, name: Literal["rows", "tokens"]) -> dict[str, int]:
    """What is stored of each source that has rows in train, by its name."""
    sums = manifest.splits[TRAIN].sums_by_source(name) if TRAIN in manifest.splits else {}
    return {manifest.sources[number].name: count for number, count in sums.items()}


def phases_of(manifest: Manifest) -> tuple[Phase, ...]:
    """Plain weights make one phase, as long as the split. There is none where sources are not mixed."""
    sizes = train_sums(manifest, "rows")
    weights = {source.name: source.weight for source in manifest.sources if source.weight and source.name in sizes}
    if len(weights) < 2:
        return manifest.mix
    counts = Shares(weights=weights).among(sizes).stretch(0, 0).counts
    return (Phase(name="epoch", weights=weights, rows=dict(zip(sizes, counts, strict=True))),)
