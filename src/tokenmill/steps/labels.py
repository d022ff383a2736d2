"""Labels: the map of every label and tags field, from the recipe or from every record of every split."""

from collections.abc import Iterable
from typing import Any

from tokenmill.engine.runner import Runner
from tokenmill.engine.step import Step
from tokenmill.errors import InputError
from tokenmill.fields.labels import fit_labels
from tokenmill.frozen import Frozen
from tokenmill.manifest import LabelMap
from tokenmill.recipe.fields import NamedField
from tokenmill.steps.job import Job
from tokenmill.steps.load import Part
from tokenmill.steps.pins import data_of, new_pin, settings_of, standing_pin
from tokenmill.storage.folder import File
from tokenmill.storage.store import Store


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


def fit_label_maps(job: Job, parts: Iterable[Part], run: Runner) -> dict[str, LabelMap]:
    maps = {}
    for name, field in job.recipe.fields.items():
        if name in job.schema.names:
            maps[name] = LabelMap(names=job.schema.names[name])
        elif isinstance(field, NamedField):
            lists = tuple(dict.fromkeys(part.stored.labels[name] for part in parts))
            seen = run.one(CollectLabels(label=name, lists=lists))
            before = job.previous.labels.get(name) if job.previous else None
            pin = standing_pin(job, before.pin if before else None, settings_of(field))
            try:
                fitted = fit_labels(seen.names, before if pin else None)
            except InputError as error:
                raise job.origin.error(f"fields.{name}", str(error)) from None
            if not (pin and before and fitted.names == before.names):
                pin = new_pin(job, settings_of(field), data_of(parts, job.schema.cells_of(name)))
            maps[name] = fitted.model_copy(update={"pin": pin})
    return maps
