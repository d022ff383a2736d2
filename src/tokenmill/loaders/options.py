"""What a loader is asked for, checked against the dataset that it reads."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError

from tokenmill.core.errors import InputError
from tokenmill.core.frozen import Frozen
from tokenmill.core.settings import TRAIN
from tokenmill.loaders.mix import Shares
from tokenmill.loaders.shards import Shards

_BATCH_SIZE = 8

Count = Annotated[int, Field(gt=0)]


class Options(Frozen):
    """The arguments of `Dataset.batches`."""

    batch_size: Count | None
    max_tokens: Count | None
    shuffle: bool | Literal["blocks"]
    seed: int
    epochs: Annotated[int, Field(ge=0)] | None
    rank: int
    world_size: Count
    drop_last: bool
    weights: dict[str, Annotated[float, Field(ge=0, allow_inf_nan=False)]] | None
    time_major: bool
    sort_by_length: bool | str
    pad_to_multiple_of: Count
    position_ids: bool = False
    phase: int | None = None
    """That of the dataset."""

    @classmethod
    def checked(cls, **given: Any) -> Self:
        try:
            options = cls(**given)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{first['loc'][0]}={first['input']!r}: {first['msg']}.") from None
        if options.batch_size and options.max_tokens:
            raise InputError("batch_size and max_tokens both set a batch's size. Give one of them.")
        if not 0 <= options.rank < options.world_size:
            raise InputError(f"rank={options.rank} is outside the world. Ranks count from 0 to world_size - 1.")
        return options

    def padded_width(self, longest: int) -> int:
        return longest + -longest % self.pad_to_multiple_of

    def global_batch_sizes(self, shards: Shards) -> list[int]:
        """The rows of a step on all ranks together, for each bucket. Other layouts are one bucket."""
        layout, split, lanes = shards.manifest.layout, shards.split, shards.lanes
        longest = [bucket.longest for bucket in split.buckets] or [split.longest]
        if self.max_tokens is None:
            default = -(-lanes // self.world_size) if lanes > 1 else _BATCH_SIZE
            rows = [self.batch_size or default] * len(longest)
        else:
            widths = [self.padded_width(max(columns.values(), default=0)) for columns in longest]
            widths = [layout.row_length] if layout.row_length else widths
            if max(widths) > self.max_tokens:
                raise InputError(f"max_tokens={self.max_tokens} does not hold one row. Make it at least {max(widths)}.")
            rows = [self.max_tokens // max(width, 1) for width in widths]
        if lanes > 1 and rows[0] * self.world_size != lanes:
            raise InputError(
                f"This dataset has {lanes} lanes, but a step would have {rows[0] * self.world_size} rows. "
                f"Make batch_size times world_size {lanes}."
            )
        return [count * self.world_size for count in rows]


def shares_of(shards: Shards, weights: Mapping[str, float] | None = None, phase: int | None = None) -> Shares:
    """The recipe's mix or weights, which are for the whole of train, or else the `weights` that replace them."""
    manifest = shards.manifest
    if weights is not None and phase is not None:
        raise InputError("weights replaces the mix, so it has no phases. Open the dataset without phase=.")
    if weights is not None:
        return Shares(weights=_drawn(shards, weights))
    if shards.name != TRAIN or shards.source is not None:
        return Shares()
    if manifest.mix:
        return Shares(
            mix=[{name: rows for name, rows in one.rows.items() if rows} for one in manifest.mix], phase=phase
        )
    return Shares(weights=_drawn(shards, {source.name: source.weight for source in manifest.sources if source.weight}))


def _drawn(shards: Shards, weights: Mapping[str, float]) -> dict[str, float]:
    """The weights above 0, in the order of the sources. There are none where sources are not mixed."""
    names, present = [source.name for source in shards.manifest.sources], shards.source_pages
    if unknown := [name for name in weights if name not in names]:
        raise InputError(f"weights names {unknown[0]!r}, which is no source. The sources are: {', '.join(names)}.")
    if not weights:
        return {}
    if missing := [name for name in present if name not in weights]:
        raise InputError(f"weights leaves out the source {missing[0]!r}. Give it a weight, which may be 0.")
    drawn = {name: weights[name] for name in names if weights.get(name)}
    if empty := [name for name in drawn if name not in present]:
        raise InputError(
            f"The source {empty[0]!r} has a weight, but no rows in {shards.name}. Give the loader weights without it."
        )
    if not drawn:
        raise InputError("Every weight is 0. Give at least one source a weight above 0.")
    return drawn
