"""`checks.max_repeats`: the sources that an epoch repeats too often, and which weight or budget would fit."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import ROUND_FLOOR, Context
from fractions import Fraction

from tokenmill.core.display import plural
from tokenmill.loaders.epoch import phases_of, train_sums
from tokenmill.shards.manifest import Manifest, Phase

_ROUNDING_DOWN = Context(prec=3, rounding=ROUND_FLOOR)


def excess_repeats(manifest: Manifest, limit: float) -> Iterator[str]:
    phases, sizes = phases_of(manifest), train_sums(manifest, "rows")
    drawn = {name: sum(phase.rows.get(name, 0) for phase in phases) for name in sizes}
    spare = {name: math.floor(Fraction(str(limit)) * size) - drawn[name] for name, size in sizes.items()}
    for name in (name for name in sizes if spare[name] < 0):
        remedy = _remedy(manifest, name, _cuts(phases, name, -spare[name]), spare)
        times = math.ceil(100 * drawn[name] / sizes[name]) / 100
        yield (
            f"an epoch gives the {plural(sizes[name], 'row')} of {name} {times:,.2f} times, and checks.max_repeats is "
            f"{limit:g} ({remedy})"
        )


def _cuts(phases: Sequence[Phase], name: str, excess: int) -> list[tuple[Phase, int]]:
    """The rows that a source may keep in the phase that draws most on it, or if that is not enough, in each."""
    drawing = [phase for phase in phases if phase.rows.get(name)]
    most, drawn = max(drawing, key=lambda phase: phase.rows[name]), sum(phase.rows[name] for phase in drawing)
    if most.rows[name] > excess:
        return [(most, most.rows[name] - excess)]
    return [(phase, phase.rows[name] * (drawn - excess) // drawn) for phase in drawing]


def _remedy(manifest: Manifest, name: str, cuts: Sequence[tuple[Phase, int]], spare: Mapping[str, int]) -> str:
    """A lower weight gives the source's rows to the others, so it is offered only if they have rows to `spare`."""
    weights, budgets, added = [], [], defaultdict[str, Fraction](Fraction)
    for phase, rows in cuts:
        exact = {source: Fraction(str(weight)) for source, weight in phase.weights.items()}
        own, others = exact.pop(name), sum(exact.values())
        where = f" in {phase.name}" if manifest.mix else ""
        if others:
            weight = others * Fraction(rows, sum(phase.rows.values()) - rows)
            weights.append(f"{float(_ROUNDING_DOWN.divide(weight.numerator, weight.denominator)):g}{where}")
        for source, share in exact.items():
            added[source] += (phase.rows[name] - rows) * share / others
        if manifest.mix and rows:
            tokens = math.floor(rows * (own + others) / own) * (manifest.layout.row_length or 0)
            budgets.append(f"{tokens:,} tokens{where}")
    if len(budgets) == len(cuts) and any(0 <= spare[source] < rows for source, rows in added.items()):
        weights = []
    ways = [
        f"{way} of at most {' and '.join(some)}"
        for way, some in (("a weight", weights), ("a budget", budgets))
        if len(some) == len(cuts)
    ]
    return f"it would fit with {', or with '.join(ways)}" if ways else "it would fit in fewer phases"
