"""Labels: the map of every label and tags field, from the recipe or from every record of every split."""

from collections.abc import Iterable
from typing import Any

from tokenmill.engine.part import Part, whole_corpus
from tokenmill.engine.performer import Done, made_by
from tokenmill.engine.step import Step
from tokenmill.errors import InputError
from tokenmill.fields.label_maps import fit_labels
from tokenmill.fields.values import Names
from tokenmill.frozen import Frozen
from tokenmill.manifest import LabelMap
from tokenmill.releases.history import settings_of
from tokenmill.steps.build import Build
from tokenmill.storage.columns import TextColumn
from tokenmill.storage.folder import File
from tokenmill.storage.store import Store, digest_of_json


class Seen(Frozen):
    names: tuple[str, ...]


class CollectLabels(Step[Seen]):
    stage = "labels"
    version = 1
    result = Seen
    cheap = True

    lists: tuple[File, ...]

    def run(self, store: Store) -> Seen:
        lists: Iterable[Any] = map(store.read_json, self.lists)
        return Seen(names=tuple(sorted(set().union(*lists))))


def digest_of_labels(field: str, parts: Iterable[Part]) -> str:
    return digest_of_json([part.column(field, TextColumn).file.digest for part in parts])


def fit_label_maps(build: Build, parts: Iterable[Part]) -> dict[str, Done[LabelMap]]:
    maps = {}
    for name, converter in build.schema.converters.items():
        if isinstance(converter, Names) and converter.names:
            maps[name] = Done(LabelMap(names=converter.names), True, frozenset[str]())
        elif isinstance(converter, Names):
            maps[name] = _fit(build, name, whole_corpus(parts, "Numbering the labels"))
    return maps


def _fit(build: Build, name: str, parts: list[Part]) -> Done[LabelMap]:
    lists = tuple(dict.fromkeys(part.label_names[name] for part in parts))
    seen = build.performer.one(CollectLabels(label=name, after=made_by(parts), lists=lists))
    history, settings = build.history, settings_of(build.recipe.fields[name])
    before = history.labels(name)
    pin = history.standing_pin(before.pin if before else None, settings, build.store)
    try:
        fitted = fit_labels(seen.result.names, before if pin else None)
    except InputError as error:
        raise build.origin.error(f"fields.{name}", str(error)) from None
    if not (pin and before and fitted.names == before.names):
        pin = history.new_pin(settings, digest_of_labels(name, parts), build.store)
    return Done(fitted.model_copy(update={"pin": pin}), seen.cached, seen.made_by)
