"""`plan`: what a run would redo, and why, from a dry run of the very pipeline that it would go through."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from pydantic import Field

from tokenmill.core.display import aligned, literal, plural, some
from tokenmill.core.errors import MissingError
from tokenmill.core.frozen import Frozen
from tokenmill.core.storage.folder import digest_of
from tokenmill.engine.journal import LOAD, Outcome, StepCounts
from tokenmill.engine.runner import Runner, dry_run
from tokenmill.recipe.changes import STAGES, stages_of
from tokenmill.releases.publish import is_whole
from tokenmill.stages.build import Build, count_steps

_MOST_REASONS = 12


class Redo(Frozen):
    stage: str
    why: str
    steps: tuple[str, ...]
    """What they work on. In a large build, one entry stands for a group's."""
    count: int
    causes: frozenset[str] = Field(frozenset(), exclude=True)
    """All that `why` stands for. It names only the first few."""


class _Why(NamedTuple):
    causes: Sequence[str]
    lead: str = ""

    def __str__(self) -> str:
        return self.lead + some(self.causes)


class Forecast(Frozen):
    steps: dict[str, StepCounts]
    redo: tuple[Redo, ...]
    files: dict[str, str]
    keys: tuple[str, ...]
    changes: tuple[str, ...] = Field((), exclude=True)
    """What became of each of the `keys`, in words."""

    def lines(self) -> list[str]:
        lines = aligned([("stage", "to run", "cached"), *((stage, n.ran, n.cached) for stage, n in self.steps.items())])
        by_reason: dict[str, list[str]] = defaultdict(list)
        for redo in self.redo:
            by_reason[redo.why].append(f"{redo.stage} {redo.count:,}")
        reasons = [f"{why}: {', '.join(stages)}" for why, stages in by_reason.items()]
        causes = {cause for redo in self.redo for cause in redo.causes}
        none = "no step of its own" if self.redo else "no step"
        changes = [*(f"{name} was {how}" for name, how in self.files.items()), *self.changes]
        reasons += [f"{change}: {none}" for change in changes if change not in causes]
        if len(reasons) > _MOST_REASONS:
            reasons[_MOST_REASONS:] = [f"and {plural(len(reasons) - _MOST_REASONS, 'more reason')}; --json has all"]
        return [*lines, "", *map(literal, reasons or ["Nothing has changed, so a run would redo nothing."])]


def forecast(build: Build, pipeline: Callable[[Runner, Build], object]) -> Forecast:
    history, store = build.history, build.store
    if history.previous and not is_whole(history.previous, store.output):
        store.doubt(MissingError())  # as a run would come to, when it publishes
    journal = dry_run(store, build.runtime.workers, lambda run: pipeline(run, replace(build, store=run.store)))
    redo = tuple(_explain(build, [outcome for outcome in journal.outcomes if outcome.ran]))
    steps = count_steps(journal)
    if rereads := steps[LOAD].ran - sum(one.count for one in redo if one.stage == LOAD):
        labels = dict.fromkeys(outcome.label for outcome in journal.outcomes if outcome.ran and outcome.rereads)
        why = "text that the store does not keep is read again"
        redo += (Redo(stage=LOAD, why=why, steps=tuple(labels), count=rereads),)
    changes = tuple(map(str, history.changed_values))
    return Forecast(steps=steps, redo=redo, files=history.changed_files, keys=history.changed_keys, changes=changes)


def _explain(build: Build, steps: Sequence[Outcome]) -> Iterator[Redo]:
    groups: dict[tuple[str, str], list[Outcome]] = defaultdict(list)
    causes: dict[tuple[str, str], set[str]] = defaultdict(set)
    refitted = any(step.stage == "tokenizer" and not step.cheap for step in steps)
    given = [f"the file of the {name} has changed" for name in build.given if _given_changed(build, name)]
    for step in sorted(steps, key=lambda step: STAGES.index(step.stage)):
        reason = _why(build, step, refitted, given)
        groups[step.stage, str(reason)].append(step)
        causes[step.stage, str(reason)].update(reason.causes)
    for (stage, why), found in groups.items():
        labels, count = tuple(one.label for one in found), sum(one.ran for one in found)
        yield Redo(stage=stage, why=why, steps=labels, count=count, causes=frozenset(causes[stage, why]))


def _given_changed(build: Build, name: str) -> bool:
    before = build.history.tokenizer(name)
    now = {file: digest_of(data) for file, data in build.given[name].items()}
    return before is not None and now != {file: saved.digest for file, saved in before.files.items()}


def _why(build: Build, step: Outcome, refitted: bool, given: Sequence[str]) -> _Why:
    if build.history.previous is None:
        return _Why(["there is no release yet"])
    changes = build.history.changed_files
    own = [f"{name} was {changes[name]}" for name in step.files if name in changes]
    processed = bool(build.recipe.process)
    keys = [str(one) for one in build.history.changed_values if step.stage in stages_of(one.key, processed=processed)]
    if own or keys:
        return _Why(own + keys)
    if step.stage in stages_of("tokenizer"):
        if given or build.history.refit:
            return _Why(given or ["--refit"])
        if refitted and changes:
            return _Why([f"{name} was {how}" for name, how in changes.items()], "the tokenizer is fitted anew, since ")
    if build.store.receipt(step.key):
        return _Why(["its output is missing or damaged"])
    if changes:  # through a group that it shared, duplicates or labels
        return _Why([f"{name} was {how}" for name, how in changes.items()])
    return _Why(["it is not in the store, or a library or a file that the recipe names has changed"])
