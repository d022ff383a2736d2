"""The journal of a build's steps: which ran, which were cached, and their keys, by which `gc` knows what to keep."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from tokenmill.core.frozen import Frozen

LOAD = "load"
_MOST_FILES_NAMED = 100


class Outcome(NamedTuple):
    """What became of one step, or of all the steps that one job had in one stage.

    `steps` says how many of them are counted, and `ran` how many of those were not cached. For text that the store
    does not keep, those had to read so many inputs again: the `rereads`.
    """

    stage: str
    key: str
    label: str
    files: tuple[str, ...]
    cheap: bool
    steps: int
    ran: int
    rereads: int = 0


class StepCounts(Frozen):
    ran: int = 0
    cached: int = 0


@dataclass
class Journal:
    """The outcomes of one build's steps, in the order in which they became known."""

    outcomes: list[Outcome] = field(default_factory=list)

    def add(self, outcomes: Iterable[Outcome]) -> None:
        self.outcomes += outcomes

    def keys(self) -> list[str]:
        return sorted({outcome.key for outcome in self.outcomes})

    def counts(self, stages: Sequence[str], always: Iterable[str] = ()) -> dict[str, StepCounts]:
        """The counts of the stages that had a step, or are `always` wanted, in the order of `stages`.

        Inputs that a stage read again count as loaded. Most were loaded in this run too, or read for another stage as
        well, so the count of `load` is the most that any one stage read.
        """
        steps, ran, rereads = Counter[str](), Counter[str](), Counter[str]()
        for outcome in self.outcomes:
            steps[outcome.stage] += outcome.steps
            ran[outcome.stage] += outcome.ran
            rereads[outcome.stage] += outcome.rereads if outcome.ran else 0
        ran[LOAD] = min(max([ran[LOAD], *rereads.values()]), steps[LOAD])
        wanted = sorted({*always, *+steps}, key=stages.index)
        return {stage: StepCounts(ran=ran[stage], cached=steps[stage] - ran[stage]) for stage in wanted}

    def summed(self, stage: str, key: str, label: str) -> list[Outcome]:
        """One outcome for each stage, under a job's key and label. The job's own `stage` has one in any case."""
        by_stage: dict[str, list[Outcome]] = defaultdict(list, {stage: []})
        for outcome in self.outcomes:
            by_stage[outcome.stage].append(outcome)
        sums = []
        for name, some in by_stage.items():
            files = dict.fromkeys(file for one in some if one.ran for file in one.files)
            named = tuple(islice(files, _MOST_FILES_NAMED))
            steps, ran = sum(one.steps for one in some), sum(one.ran for one in some)
            cheap, rereads = all(one.cheap for one in some), sum(one.rereads for one in some if one.ran)
            sums.append(Outcome(name, key, label, named, cheap, steps, ran, rereads))
        return sums
