"""Labels: the map of every label and tags field, from the recipe or from the kept records of every split."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Texts
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.core.storage.texts import TextColumn
from tokenmill.engine.group import Collection
from tokenmill.engine.masks import KEPT, Mask, first_reasons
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
    """The files that list the names in some parts, and the `class_names` of those parts."""

    lists: tuple[File, ...] = ()
    class_names: tuple[tuple[str, ...], ...] = ()

    def compact(self, run: StepRunner) -> Self:
        distinct = tuple(dict.fromkeys(self.lists))
        if len(distinct) > 1:
            distinct = run.cached(JoinNames(label="names", lists=distinct)).lists
        return type(self)(lists=distinct, class_names=tuple(dict.fromkeys(self.class_names)))


class JoinNames(Step[NameLists]):
    stage = "labels"
    version = 1
    result = NameLists
    cheap = True
    counted = False

    lists: tuple[File, ...]

    def run(self, store: Store) -> NameLists:
        return NameLists(lists=(store.put_json(_union(self.lists, store)),))


class ListNames(Step[File]):
    """The distinct names in the records of one part that are kept."""

    stage = "labels"
    version = 1
    result = File
    cheap = True
    counted = False

    cells: TextColumn
    values: Names
    masks: tuple[Mask, ...]

    def run(self, store: Store) -> File:
        cells = self.cells.read(store)
        kept = cells.take(np.flatnonzero(first_reasons(self.masks, len(cells), store) == KEPT))
        return store.put_json(sorted({item for cell in set(kept.strings()) for item in self.values.items(cell)}))

    def estimate(self, store: Store) -> File:
        """In a dry run that lacks some masks, every record counts."""
        return self.model_copy(update={"masks": ()}).run(store)


def _names_in(run: StepRunner, part: LoadedPart, field: str, values: Names) -> NameLists:
    step = ListNames(**part.about(field), cells=part.column(field, TextColumn), values=values, masks=part.masks)
    return NameLists(lists=(run.cached(step),), class_names=part.class_names[field])


def fit_label_maps(run: Runner, build: Build, parts: Collection[LoadedPart]) -> dict[str, LabelMap]:
    maps = {}
    for name, converter in build.schema.converters.items():
        if isinstance(converter, Names):
            maps[name] = LabelMap(names=converter.names) if converter.names else _fit(run, build, name, parts)
    return maps


def _refuse_addresses(build: Build, names: tuple[str, ...]) -> None:
    """A manifest lists the labels, and masking them would merge classes."""
    for pii in build.recipe.masking:
        if count := int(pii.rewrite_all(Texts.of(names))[1].sum()) if names else 0:
            raise InputError(f"{count:,} of its labels hold what `pii` masks. Number them in the files")


def _fit(run: Runner, build: Build, name: str, parts: Collection[LoadedPart]) -> LabelMap:
    found = run.reduce(
        "labels", _names_in, parts, name, build.schema.converters[name], about=f"names in {name}", light=True
    )
    seen = run.in_task(CollectLabels(label=name, lists=tuple(dict.fromkeys(found.lists))))
    history, settings = build.history, settings_of(build.recipe.fields[name])
    before = history.labels(name)
    pin = history.standing_pin(before.pin if before else None, settings, build.store)
    try:
        fitted = fit_labels(seen.names, before if pin else None, set(found.class_names))
        _refuse_addresses(build, seen.names)
    except InputError as error:
        raise build.origin.error(f"fields.{name}", str(error)) from None
    if not (pin and before and fitted.names == before.names):
        pin = history.new_pin(settings, digest_of_labels(run, name, parts), build.store)
    return fitted.model_copy(update={"pin": pin})
