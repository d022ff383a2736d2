"""The account of a build's steps: which ran, which were cached, and their keys, by which `gc` knows what to keep."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tokenmill.core.frozen import Frozen

_ALWAYS_COUNTED = ("load", "tokenizer", "encode", "window", "write")


class Outcome(NamedTuple):
    """A step, of which 1 or 0 `ran`; or else all the steps of one stage in a large build's group, under its key.

    A step of bookkeeping counts as no `steps`. `serial` tells an outcome from a twin, such as that of an equal file.
    """

    stage: str
    key: str
    label: str
    files: tuple[str, ...]
    cheap: bool
    steps: int
    ran: int
    serial: int


class StepCounts(Frozen):
    ran: int = 0
    cached: int = 0


@dataclass
class Journal:
    """The outcomes of one build's steps, in the order that they were met."""

    outcomes: list[Outcome] = field(default_factory=list)
    _ran_before: Counter[tuple[str, str]] = field(default_factory=Counter)

    def add(self, outcomes: Iterable[Outcome]) -> None:
        self.outcomes += outcomes

    def begin_again(self) -> None:
        """Count afresh. A step that this build has performed still counts as run when it is met again."""
        self._ran_before = self._ran()
        self.outcomes.clear()

    def settled(self) -> list[Outcome]:
        """The outcomes, with twins counted alike: which of two finds the other's result is a race."""
        ran = self._ran()
        return [one._replace(ran=min(ran[one.key, one.stage], one.steps)) for one in self.outcomes]

    def keys(self) -> list[str]:
        return sorted({outcome.key for outcome in self.outcomes})

    def counts(self, stages: Sequence[str]) -> dict[str, StepCounts]:
        """By stage, in the order given."""
        steps, ran = Counter[str](), Counter[str]()
        for outcome in self.settled():
            steps[outcome.stage] += outcome.steps
            ran[outcome.stage] += outcome.ran
        counted = sorted({*_ALWAYS_COUNTED, *+steps}, key=stages.index)
        return {stage: StepCounts(ran=ran[stage], cached=steps[stage] - ran[stage]) for stage in counted}

    def _ran(self) -> Counter[tuple[str, str]]:
        ran = Counter[tuple[str, str]]()
        for one in self.outcomes:
            ran[one.key, one.stage] = max(ran[one.key, one.stage], one.ran)
        return self._ran_before + ran
