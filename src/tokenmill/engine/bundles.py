"""Work on a bundle, as one step that is made of the steps for its items.

In a small build it is no more than those. In a large one it has a receipt of its own, so that one read stands for
thousands, and the flow hears only how many steps there were.
"""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from typing import Any, TypeVar, get_type_hints

from pydantic import InstanceOf, SkipValidation, TypeAdapter

from tokenmill.core.frozen import Frozen
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store, files_in
from tokenmill.engine.fingerprint import code_fingerprint, fingerprint
from tokenmill.engine.journal import Outcome
from tokenmill.engine.performer import Done, Performer
from tokenmill.engine.stage import Bundle
from tokenmill.engine.step import R, Step

T = TypeVar("T")

MOST_APART = 200
"""Up to so many parts, or steps of one kind, each has a task to itself."""

_FILES_NAMED = 100


class Worked(Frozen):
    """A value, and the outcomes of the steps behind it. In a large build `steps` lists their keys."""

    value: Any
    outcomes: tuple[Outcome, ...]
    steps: File | None = None


class Compound(Step[Worked]):
    """A step that is made of others. A subclass says whether it `is_large`, and does its `work`."""

    result = Worked
    cheap = True

    @property
    def is_large(self) -> bool:
        return True

    def work(self, steps: Performer) -> Any:
        raise NotImplementedError

    def value_type(self) -> TypeAdapter[Any]:
        return _returned_by(type(self).work)

    def run_by(self, performer: Performer) -> Worked:
        inner = performer.with_new_journal()
        value = self.work(inner)
        if not self.is_large:
            return Worked(value=value, outcomes=tuple(inner.journal.outcomes))
        keys = performer.store.keep_keys(inner.journal.keys())
        return Worked(value=value, outcomes=tuple(self._summed(inner.journal.settled())), steps=keys)

    def _summed(self, outcomes: Iterable[Outcome]) -> Iterator[Outcome]:
        stages: dict[str, list[Outcome]] = defaultdict(list, {self.stage: []})
        for outcome in outcomes:
            stages[outcome.stage].append(outcome)
        for stage, some in stages.items():
            files = tuple(islice(dict.fromkeys(name for one in some if one.ran for name in one.files), _FILES_NAMED))
            steps, ran = sum(one.steps for one in some), sum(one.ran for one in some)
            yield Outcome(stage, self.key(), self.label, files, all(one.cheap for one in some), steps, ran, 0)

    def remember(self, store: Store, result: Worked) -> None:
        if self.is_large:
            stored = result.model_copy(update={"value": self.value_type().dump_python(result.value, mode="json")})
            store.remember(self.key(), stored, files=tuple(files_in(result)), steps=result.steps)

    def recall(self, store: Store) -> Worked | None:
        if not self.is_large or (stored := super().recall(store)) is None:
            return None
        return stored.model_copy(update={"value": self.value_type().validate_python(stored.value)})

    def was_idle(self, result: Worked) -> bool:
        return bool(result.outcomes) and not any(outcome.ran for outcome in result.outcomes)

    def outcomes(self, result: Worked, cached: bool) -> Sequence[Outcome]:
        return [one._replace(ran=one.ran * (not cached), serial=secrets.randbits(64)) for one in result.outcomes]

    def guess(self, store: Store) -> Worked:
        raise AssertionError(f"{self.label}: a rehearsal goes through the steps of a compound one.")


@cache
def _returned_by(function: Callable[..., Any]) -> TypeAdapter[Any]:
    return TypeAdapter(get_type_hints(function)["return"])


class OnBundle(Compound):
    """The step `function(performer, bundle, *arguments)`. Its result must be of the type that it declares."""

    version = 1

    name: str
    function: SkipValidation[Callable[..., Any]]
    bundle: InstanceOf[Bundle]
    arguments: tuple[Any, ...] = ()

    @property
    def stage(self) -> str:  # type: ignore[override]
        return self.name

    @property
    def is_large(self) -> bool:
        return self.bundle.is_large

    def keyed(self) -> dict[str, Any]:
        return {"bundle": self.bundle.digest, "call": fingerprint([self.function, self.arguments])}

    def work(self, steps: Performer) -> Any:
        return self.function(steps, self.bundle, *self.arguments)

    def value_type(self) -> TypeAdapter[Any]:
        return _returned_by(self.function)


def on_bundle(stage: str, function: Callable[..., Any], bundle: Bundle, *arguments: Any) -> OnBundle:
    return OnBundle(
        name=stage, label=bundle.label, after=bundle.made_by, function=function, bundle=bundle, arguments=arguments
    )


def gather(
    steps: Performer, stage: str, function: Callable[..., T], bundles: Iterable[Bundle], *arguments: Any
) -> Iterator[Done[T]]:
    """A function's value for each bundle, from a task for each. The tasks are named after the `stage`."""
    for done in steps.all(on_bundle(stage, function, bundle, *arguments) for bundle in bundles):
        yield Done(done.result.value, done.cached, done.made_by)


def look_over(
    steps: Performer, stage: str, function: Callable[..., T], bundles: Sequence[Bundle], *arguments: Any
) -> Iterator[T]:
    """The same for work that is too light to be worth tasks in a small build."""
    return (done.result for done in gather(for_light_work(steps, bundles), stage, function, bundles, *arguments))


def for_light_work(steps: Performer, bundles: Sequence[Bundle]) -> Performer:
    return steps if any(bundle.is_large for bundle in bundles) else steps.in_place()


@dataclass(frozen=True, eq=False, kw_only=True)
class _Steps(Bundle):
    steps: Sequence[Step[Any]]

    def items(self, store: Store) -> Iterator[Step[Any]]:
        return iter(self.steps)


def _perform_all(steps: Performer, bundle: _Steps) -> list[dict[str, Any]]:
    return [steps.perform(step).model_dump(mode="json") for step in bundle.steps]


def perform_many(performer: Performer, steps: Iterable[Step[R]], count: int) -> Iterator[Done[R]]:
    """Like `Performer.all`, for about `count` steps of one kind. If they are many, several share a task."""
    if count <= MOST_APART:
        yield from performer.all(steps)
        return
    kind = next(steps := iter(steps))
    bundles = _bundled(chain([kind], steps), 1 << (count // performer.most_groups).bit_length())
    validate: Callable[[Any], Any] = kind.result.model_validate
    for done in gather(performer, kind.stage, _perform_all, bundles):
        yield from (Done(validate(result), done.cached, done.made_by) for result in done.result)


def _bundled(steps: Iterator[Step[Any]], usual: int) -> Iterator[_Steps]:
    """A step's own key decides whether it ends a bundle, so that one more step changes only one."""
    bundle: list[Step[Any]] = []
    for step in chain(steps, [None]):
        bundle += filter(None, [step])
        if bundle and (step is None or int(step.key(), 16) % usual == 0 or len(bundle) == 4 * usual):
            label = f"{bundle[0].label} and {len(bundle) - 1:,} more"
            after = frozenset[str]().union(*(one.after for one in bundle))
            yield _Steps(label=label, code=code_fingerprint(), steps=bundle, made_by=after)
            bundle = []
