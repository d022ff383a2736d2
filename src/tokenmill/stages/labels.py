"""Labels: the map of every label and tags field, from the recipe or from every record of every split."""

from collections.abc import Iterable
from typing import Any, Self

from tokenmill.core.errors import InputError
from tokenmill.core.frozen import Frozen
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine.group import Collection
from tokenmill.engine.runner import Runner
from tokenmill.engine.stats import Stats
from tokenmill.engine.step import Step
from tokenmill.engine.step_runner import StepRunner
from tokenmill.fields.label_maps import fit_labels
from tokenmill.fields.values import Names
from tokenmill.releases.history import settings_of
from tokenmill.shards.manifest import LabelMap
from tokenmill.stages.build import Build
from tokenmill.stages.parts import LoadedPart
from tokenmill.stages.pins import digest_of_labels


class Seen(Frozen):
    names: tuple[str, ...]


class CollectLabels(Step[Seen]):
    stage = "labels"
    version = 1
    result = Seen
    cheap = True

    lists: tuple[File, ...]

    def run(self, store: Store) -> Seen:
        return Seen(names=_union(self.lists, store))


def _union(files: Iterable[File], store: Store) -> tuple[str, ...]:
    lists: Iterable[Any] = map(store.read_json, files)
    return tuple(sorted({name for names in lists for name in names}))


class NameLists(Stats):
    """The files that list the names in some parts."""

    lists: tuple[File, ...] = ()

    def compact(self, run: StepRunner) -> Self:
        distinct = tuple(dict.fromkeys(self.lists))
        if len(distinct) > 1:
            distinct = run.cached(JoinNames(label="names", lists=distinct)).lists
        return type(self)(lists=distinct)


class JoinNames(Step[NameLists]):
    stage = "labels"
    version = 1
    result = NameLists
    cheap = True
    counted = False

    lists: tuple[File, ...]

    def run(self, store: Store) -> NameLists:
        return NameLists(lists=(store.put_json(_union(self.lists, store)),))


def _names_in(run: StepRunner, part: LoadedPart, field: str) -> NameLists:
    return NameLists(lists=(part.label_names[field],))


def fit_label_maps(run: Runner, build: Build, parts: Collection[LoadedPart]) -> dict[str, LabelMap]:
    maps = {}
    for name, converter in build.schema.converters.items():
        if isinstance(converter, Names):
            maps[name] = LabelMap(names=converter.names) if converter.names else _fit(run, build, name, parts)
    return maps


def _fit(run: Runner, build: Build, name: str, parts: Collection[LoadedPart]) -> LabelMap:
    found = run.reduce("labels", _names_in, parts, name, about=f"names in {name}", light=True)
    seen = run.in_task(CollectLabels(label=name, lists=tuple(dict.fromkeys(found.lists))))
    history, settings = build.history, settings_of(build.recipe.fields[name])
    before = history.labels(name)
    pin = history.standing_pin(before.pin if before else None, settings, build.store)
    try:
        fitted = fit_labels(seen.names, before if pin else None)
    except InputError as error:
        raise build.origin.error(f"fields.{name}", str(error)) from None
    if not (pin and before and fitted.names == before.names):
        pin = history.new_pin(settings, digest_of_labels(run, name, parts), build.store)
    return fitted.model_copy(update={"pin": pin})
