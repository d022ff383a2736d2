"""A recipe's `mix`: phases of so many tokens, whose rows are dealt to the sources by weight."""

import math
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Annotated

from pydantic import BeforeValidator, Field, field_validator

from tokenmill.core.display import some
from tokenmill.core.errors import nearest
from tokenmill.core.frozen import Frozen
from tokenmill.core.settings import TRAIN, Conflict, Count, Name, one_or_many
from tokenmill.core.storage.urls import redact
from tokenmill.shards.layouts import AnyLayout
from tokenmill.shards.manifest import Phase
from tokenmill.sources.settings import Source


class PhaseSpec(Frozen):
    name: Name | None = None
    tokens: Count
    weights: dict[str, Annotated[float, Field(ge=0, allow_inf_nan=False)]]

    @field_validator("weights")
    @classmethod
    def _draws_something(cls, weights: dict[str, float]) -> dict[str, float]:
        if not any(weights.values()):
            raise ValueError("every weight is 0. Give at least one source a weight above 0")
        return weights


MixSpec = Annotated[tuple[PhaseSpec, ...], BeforeValidator(one_or_many), Field(max_length=1000)]


def deal(rows: int, weights: Mapping[str, float]) -> dict[str, int]:
    """Each source's share of some rows, rounded up or down so that they add up. 10 rows at 2 to 1 give 7 and 3.

    The largest remainders are rounded up, but first those of the sources that would otherwise have no row.
    """
    exact = {name: Fraction(str(weight)) for name, weight in weights.items() if weight}  # 0.1 is a tenth
    total = sum(exact.values())
    shares = {name: rows * weight / total for name, weight in exact.items()}
    counts = {name: math.floor(share) for name, share in shares.items()}
    wanting = sorted(shares, key=lambda name: (counts[name] > 0, counts[name] - shares[name]))
    for name in wanting[: rows - sum(counts.values())]:
        counts[name] += 1
    return counts


def dealt_phases(mix: Sequence[PhaseSpec], sources: Sequence[Source], layout: AnyLayout) -> Iterator[Phase]:
    """The phases as a manifest has them. The order in which a recipe lists its weights makes no difference."""
    known_as = _known_as(sources)
    for name, phase in zip(_names(mix), mix, strict=True):
        assert layout.row_length is not None
        weights = {source: phase.weights[source] for source in known_as if phase.weights.get(source)}
        yield Phase(name=name, weights=weights, rows=deal(-(-phase.tokens // layout.row_length), weights))


def check_mix(mix: Sequence[PhaseSpec], sources: Sequence[Source], layout: AnyLayout) -> None:
    if not mix:
        return
    for index, source in enumerate(sources):
        if source.weight is not None:
            raise Conflict(f"sources.{index}.weight", "the recipe has a `mix`, which sets the weights. Remove this")
    if not layout.row_length or layout.lane_count > 1:
        problem = (
            "lanes are drawn in whole groups" if layout.row_length else f"rows of {layout.kind} have no one length"
        )
        raise Conflict("mix", f"{problem}. Use stream, pack or windows without lanes, or give each source a `weight`")
    names = _names(mix)
    for index, phase in enumerate(mix):
        if names[index] in names[:index]:
            raise Conflict(f"mix.{index}.name", f"two phases are named {names[index]!r}")
        for name, weight in phase.weights.items():
            if cause := _unusable(name, weight, sources):
                raise Conflict(weight_key(index, name), cause)


def weight_key(phase: int, source: str) -> str:
    """The recipe's key to point at. A key's steps are parted by dots, so one that has any cannot be named."""
    return f"mix.{phase}.weights" + f".{source}" * ("." not in source)


def _unusable(name: str, weight: float, sources: Sequence[Source]) -> str | None:
    known_as = _known_as(sources)
    if name not in known_as:
        choices = [one for one in known_as if one]
        guess = nearest(name, choices)
        remedy = f"Choose from {some(choices, 10)}" if choices else "Give each source a `name`"
        return f"no source is named {name!r}. {f'Did you mean {guess}?' if guess else remedy}"
    if known_as.count(name) > 1 or redact(name) != name:
        return f"{name!r} cannot stand for one source here. Give that source a `name`"
    if weight and (split := sources[known_as.index(name)].split) not in (None, TRAIN):
        return f"all of {name} goes to the split {split}, and a mix is of train. Leave it out"
    return None


def _known_as(sources: Sequence[Source]) -> list[str]:
    return [source.name or (source.path if isinstance(source.path, str) else "") for source in sources]


def _names(mix: Sequence[PhaseSpec]) -> list[str]:
    return [phase.name or f"phase{number}" for number, phase in enumerate(mix, 1)]
