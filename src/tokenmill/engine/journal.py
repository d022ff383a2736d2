"""The account of a build's steps: which ran, which were cached, and their keys, by which `gc` knows what to keep."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tokenmill.frozen import Frozen

_ALWAYS_COUNTED = ("load", "tokenizer", "encode", "window", "write")


class Outcome(NamedTuple):
    """One step that was performed or found cached. `serial` tells it from a twin, such as that of an equal file."""

    stage: str
    key: str
    label: str
    files: tuple[str, ...]
    cheap: bool
    cached: bool
    serial: int


class StepCounts(Frozen):
    ran: int = 0
    cached: int = 0


@dataclass
class Journal:
    """The outcomes of one build's steps, in the order that they were met."""

    outcomes: list[Outcome] = field(default_factory=list)
    _ran_before: set[str] = field(default_factory=set)

    def add(self, outcomes: Iterable[Outcome]) -> None:
        self.outcomes += outcomes

    def begin_again(self) -> None:
        """Count afresh. A step that this build has performed still counts as run when it is met again."""
        self._ran_before = self._ran()
        self.outcomes.clear()

    def settled(self) -> list[Outcome]:
        """The outcomes, with twins counted alike: which of two finds the other's result is a race."""
        ran = self._ran()
        return [outcome._replace(cached=outcome.key not in ran) for outcome in self.outcomes]

    def keys(self) -> list[str]:
        return sorted({outcome.key for outcome in self.outcomes})

    def counts(self, stages: Sequence[str]) -> dict[str, StepCounts]:
        """By stage, in the order given."""
        tally = Counter((outcome.stage, outcome.cached) for outcome in self.settled())
        counted = {*_ALWAYS_COUNTED, *(stage for stage, _ in tally)}
        return {
            stage: StepCounts(ran=tally[stage, False], cached=tally[stage, True])
            for stage in sorted(counted, key=stages.index)
        }

    def _ran(self) -> set[str]:
        return self._ran_before | {outcome.key for outcome in self.outcomes if not outcome.cached}
