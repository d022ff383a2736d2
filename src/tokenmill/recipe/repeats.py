"""`checks.max_repeats`: the sources that an epoch repeats too often, and which weight or budget would fit."""

import math
from collections.abc import Iterator, Sequence
from decimal import ROUND_FLOOR, Context
from fractions import Fraction

from tokenmill.core.display import plural
from tokenmill.loaders.epoch import phases_of, train_sums
from tokenmill.shards.manifest import Manifest, Phase

_ROUNDING_DOWN = Context(prec=3, rounding=ROUND_FLOOR)


def excess_repeats(manifest: Manifest, limit: float) -> Iterator[str]:
    phases = phases_of(manifest)
    for name, size in train_sums(manifest, "rows").items():
        drawn, allowed = sum(phase.rows.get(name, 0) for phase in phases), math.floor(Fraction(str(limit)) * size)
        if drawn > allowed:
            remedy = _remedy(manifest, [phase for phase in phases if name in phase.weights], name, allowed)
            yield (
                f"an epoch gives the {plural(size, 'row')} of {name} {math.ceil(100 * drawn / size) / 100:,.2f} times, "
                f"and checks.max_repeats is {limit:g} ({remedy})"
            )


def _remedy(manifest: Manifest, phases: Sequence[Phase], name: str, allowed: int) -> str:
    """A change to the one phase that draws most on the source, or if that is not enough, to all that draw on it."""
    most = max(phases, key=lambda phase: phase.rows[name])
    if (left := allowed - sum(phase.rows[name] for phase in phases if phase is not most)) > 0:
        limits = [(most, left)]
    else:
        drawn = sum(phase.rows[name] for phase in phases)
        limits = [(phase, phase.rows[name] * allowed // drawn) for phase in phases if phase.rows[name]]
    weights, budgets = [], []
    for phase, rows in limits:
        own, total = Fraction(str(phase.weights[name])), sum(Fraction(str(one)) for one in phase.weights.values())
        where = f" in {phase.name}" if manifest.mix else ""
        if total > own:
            weight = (total - own) * rows / (sum(phase.rows.values()) - rows)
            weights.append(f"{float(_ROUNDING_DOWN.divide(weight.numerator, weight.denominator)):g}{where}")
        if manifest.mix and rows:
            budgets.append(f"{math.floor(rows * total / own) * (manifest.layout.row_length or 0):,} tokens{where}")
    ways = [
        f"{start} at most {' and '.join(some)}"
        for start, some in (("a weight of", weights), ("a budget of", budgets))
        if len(some) == len(limits)
    ]
    return f"it would fit with {', or with '.join(ways)}" if ways else "it would fit in fewer phases"
