"""Annotate: a model's value for every record of a part, keyed by the text and the model's content."""

from collections.abc import Iterable
from functools import cache
from typing import Any, Literal

from tokenmill.engine.runner import Runner
from tokenmill.engine.step import Step
from tokenmill.frozen import Frozen
from tokenmill.operators import models
from tokenmill.operators.models import ModelRef
from tokenmill.ragged import Texts
from tokenmill.recipe.annotate import Annotation, ModelStep
from tokenmill.steps.job import Job
from tokenmill.steps.load import Part
from tokenmill.steps.window import Annotated, Annotations
from tokenmill.storage.folder import File
from tokenmill.storage.store import Store


class Scored(Frozen):
    values: File


class Annotate(Step[Scored]):
    """Several cells are one text, joined by newlines. Whoever runs the step sets its `device`."""

    stage = "annotate"
    version = 1
    result = Scored
    wants_gpu = True
    unkeyed = frozenset({"device"})

    spec: Annotation
    model: ModelRef
    cells: tuple[File, ...]
    device: Literal["cpu", "cuda"] = "cpu"

    def keyed(self) -> dict[str, Any]:
        settings = self.spec.model_dump(exclude={"model", "revision", "field", "min", "max"})
        return super().keyed() | {"spec": settings, "model": self.model.digest}

    def run(self, store: Store) -> Scored:
        cells = [store.read_texts(cell) for cell in self.cells]
        if len(cells) > 1:
            cells = [Texts.of(map("\n".join, zip(*(cell.strings() for cell in cells), strict=True)))]
        return Scored(values=store.keep_arrays(values=models.annotate(self.spec, self.model, cells[0], self.device)))

    def guess(self, store: Store) -> Scored:
        return Scored(values=self.unknown_file())


def scored_cells(job: Job, spec: ModelStep, part: Part) -> tuple[File, ...]:
    fields = [spec.field] if spec.field else job.recipe.token_fields
    return tuple(part.stored.cells[cell] for cell in job.schema.cells_of(*fields))


def annotate_parts(job: Job, parts: Iterable[Part], run: Runner) -> Annotations:
    """Start every model step. What this returns waits for one part's values."""
    specs = job.recipe.annotate
    steps = {
        (name, part.index): Annotate(
            label=f"{name} of {part.label}",
            files=part.about["files"],
            spec=spec,
            model=job.models[name],
            cells=scored_cells(job, spec, part),
        )
        for name, spec in specs.items()
        for part in parts
    }
    pending = dict(zip(steps, map(cache, run.start(steps.values())), strict=True))
    return lambda part: {
        name: Annotated(values=pending[name, part.index]().values, **spec.model_dump(include={"min", "max"}))
        for name, spec in specs.items()
    }
