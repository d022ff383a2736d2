"""Labels: the map of every label and tags field, from the recipe or from every record of every split."""

from collections.abc import Iterable, Sequence
from typing import Any

from tokenmill.core.errors import InputError
from tokenmill.core.frozen import Frozen
from tokenmill.core.storage.columns import TextColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine.bundles import look_over
from tokenmill.engine.group import Group, all_groups, digest_of_list
from tokenmill.engine.part import Part
from tokenmill.engine.performer import Done, Performer, made_by
from tokenmill.engine.step import Step
from tokenmill.fields.label_maps import fit_labels
from tokenmill.fields.values import Names
from tokenmill.releases.history import settings_of
from tokenmill.shards.manifest import LabelMap
from tokenmill.stages.build import Build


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


def _names_in(steps: Performer, group: Group, field: str) -> File:
    lists = {part.label_names[field] for part in group.parts(steps.store)}
    return lists.pop() if len(lists) == 1 else steps.store.keep_json(_union(lists, steps.store))


def digest_of_labels(field: str, groups: Sequence[Group], steps: Performer) -> str:
    return digest_of_list(look_over(steps, "labels", _cells_of, groups, field))


def _cells_of(steps: Performer, group: Group, field: str) -> list[str]:
    return [part.column(field, TextColumn).file.digest for part in group.parts(steps.store)]


def fit_label_maps(build: Build, parts: Iterable[Part | Group]) -> dict[str, Done[LabelMap]]:
    maps = {}
    for name, converter in build.schema.converters.items():
        if isinstance(converter, Names) and converter.names:
            maps[name] = Done(LabelMap(names=converter.names), True, frozenset[str]())
        elif isinstance(converter, Names):
            maps[name] = _fit(build, name, all_groups(parts, "Numbering the labels"))
    return maps


def _fit(build: Build, name: str, groups: Sequence[Group]) -> Done[LabelMap]:
    lists = tuple(dict.fromkeys(look_over(build.performer, "labels", _names_in, groups, name)))
    seen = build.performer.one(CollectLabels(label=name, after=made_by(groups), lists=lists))
    history, settings = build.history, settings_of(build.recipe.fields[name])
    before = history.labels(name)
    pin = history.standing_pin(before.pin if before else None, settings, build.store)
    try:
        fitted = fit_labels(seen.result.names, before if pin else None)
    except InputError as error:
        raise build.origin.error(f"fields.{name}", str(error)) from None
    if not (pin and before and fitted.names == before.names):
        pin = history.new_pin(settings, digest_of_labels(name, groups, build.performer), build.store)
    return Done(fitted.model_copy(update={"pin": pin}), seen.cached, seen.made_by)
