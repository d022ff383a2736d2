"""The steps that run a model. Whoever performs one sets its `device`."""

from typing import Any, Literal

from tokenmill.core.frozen import Frozen
from tokenmill.core.storage.columns import TextColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine.bundles import Compound
from tokenmill.engine.group import Contents, Group
from tokenmill.engine.part import Part
from tokenmill.engine.performer import Performer
from tokenmill.engine.step import Step
from tokenmill.engine.subset import Select, Subset
from tokenmill.operators import models
from tokenmill.operators.base import joined_texts
from tokenmill.operators.models.reference import ModelRef, ModelSpec


def select_step(part: Part, name: str) -> Select:
    return Select(**part.about(name), masks=part.masks, records=part.records)


class Scored(Frozen):
    values: File


class Annotate(Step[Scored]):
    """A model's value for each record of a part, keyed by the text and by the model's content."""

    stage = "annotate"
    version = 1
    result = Scored
    wants_gpu = True

    spec: ModelSpec
    model: ModelRef
    texts: tuple[TextColumn, ...]
    subset: Subset = Subset()
    device: Literal["cpu", "cuda"] = "cpu"

    def keyed(self) -> dict[str, Any]:
        """Spelt out, because scores are costly and not repeatable to the bit: those in a store must stay valid."""
        key = {
            "libraries": [],
            "spec": self.spec.model_dump(exclude={"model", "revision"}),
            "model": self.model.digest,
            "cells": [column.file.model_dump() for column in self.texts],
        }
        return key | self.subset.model_dump(exclude_none=True)

    def run(self, store: Store) -> Scored:
        texts = joined_texts(self.texts, store)
        values = models.annotate(self.spec, self.model, self.subset.take(texts, store), self.device)
        return Scored(values=store.keep_arrays(values=self.subset.spread_values(values, len(texts), store)))

    def guess(self, store: Store) -> Scored:
        return Scored(values=self.unknown_file())


class AnnotateGroup(Compound):
    """The same for a large build's group. It is plain data, since it may be sent to a GPU worker through the store."""

    stage = "annotate"
    version = 1
    unkeyed = frozenset({"device"})
    wants_gpu = True

    spec: ModelSpec
    model: ModelRef
    contents: Contents
    code: str | None
    columns: tuple[str, ...]
    sources: tuple[int, ...]
    skips_dropped: bool
    device: Literal["cpu", "cuda"] = "cpu"

    def work(self, steps: Performer) -> list[File | None]:
        parts = Group(label=self.label, contents=self.contents).parts(steps.store)
        return [self._values(part, steps) if part.source in self.sources else None for part in parts]

    def _values(self, part: Part, steps: Performer) -> File:
        step = Annotate(
            **part.about(),
            spec=self.spec,
            model=self.model,
            texts=tuple(part.column(name, TextColumn) for name in self.columns),
            subset=steps.perform(select_step(part, "")) if self.skips_dropped else Subset(),
            device=self.device,
        )
        return steps.perform(step).values
