"""Count: each part's share of a tokenizer's sample, reduced to what its trainer needs."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tokenmill.engine.step import Step
from tokenmill.frozen import Frozen
from tokenmill.ragged import Array, Texts
from tokenmill.recipe.model import TRAIN
from tokenmill.steps.dedup import Selector
from tokenmill.steps.facts import draw
from tokenmill.steps.job import Job
from tokenmill.steps.load import Part
from tokenmill.steps.selection import Selection
from tokenmill.storage.folder import File
from tokenmill.storage.store import Store
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.settings import TokenizerSpec, TrainedSpec


class Cell(Frozen):
    """A column of text, as the tokenizer will see it."""

    file: File
    prefix: str = ""
    suffix: str = ""

    def read(self, store: Store) -> Texts:
        texts = store.read_texts(self.file)
        return Texts.of(self.prefix + text + self.suffix for text in texts.strings()) if self.affixed else texts

    @property
    def affixed(self) -> bool:
        return bool(self.prefix or self.suffix)


def text_cells(job: Job, part: Part, fields: Iterable[str]) -> list[Cell]:
    specs = job.recipe.token_fields
    return [
        Cell(file=part.stored.cells[cell], **specs[name].model_dump(include={"prefix", "suffix"}))
        for name in fields
        for cell in job.schema.cells_of(name)
    ]


class Sample(Frozen):
    """About `share` of the bytes of a part's train split: its records in an order given by their hashes."""

    selection: Selection
    share: float
    seed: int

    def draw(self, cells: Sequence[Texts], store: Store) -> list[Texts]:
        verdicts = self.selection.verdicts(store)
        rows = verdicts.rows(TRAIN)
        if self.share >= 1:
            return [cell if len(rows) == len(cell) else cell.take(rows) for cell in cells]
        rows = rows[np.argsort(draw(verdicts.hashes[rows], self.seed, purpose=1), kind="stable")]
        return [first_bytes(cell, rows, int(np.ceil(self.share * cell.lengths[rows].sum()))) for cell in cells]


def first_bytes(texts: Texts, rows: Array, budget: int) -> Texts:
    """The given rows as far as the budget reaches. The last is cut between characters, so one huge text fits too."""
    whole = int(np.searchsorted(np.cumsum(texts.lengths[rows]), budget, "right"))
    taken = texts.take(rows[:whole])
    if whole == len(rows):
        return taken
    rest = bytes(texts[rows[whole]][: budget - len(taken.values)]).decode(errors="ignore")
    return Texts.join([taken, Texts.of([rest])]) if rest else taken


class Tallied(Frozen):
    tally: File
    size: int


class Count(Step[Tallied]):
    """With no `sample`, every record of every split is counted."""

    stage = "count"
    version = 1
    result = Tallied

    spec: TokenizerSpec
    cells: tuple[Cell, ...]
    sample: Sample | None

    @property
    def trained(self) -> TrainedSpec:
        assert isinstance(self.spec, TrainedSpec)
        return self.spec

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"spec": kinds.tally_settings(self.trained)}

    def run(self, store: Store) -> Tallied:
        cells = [cell.read(store) for cell in self.cells]
        if self.sample:
            cells = self.sample.draw(cells, store)
        texts = cells[0] if len(cells) == 1 else Texts.join(cells)
        return Tallied(tally=store.keep_arrays(**kinds.tally(self.trained, texts)), size=len(texts.values))

    def guess(self, store: Store) -> Tallied:
        return Tallied(tally=self.unknown_file(), size=1)


def counts(
    job: Job, spec: TokenizerSpec, fields: Sequence[str], parts: Sequence[Part], select: Selector
) -> list[Count]:
    cap: int | None = dict(spec).get("sample_size")
    cells = job.schema.cells_of(*fields)
    if cap is not None:
        parts = [part for part in parts if select(part).rest == TRAIN]
    total = sum(
        part.stored.sizes[cell] * (1 - sum(share for _, share in select(part).shares))
        for part in parts
        for cell in cells
    )
    share = 1.0 if cap is None or cap >= total else cap / total
    return [
        Count(
            **part.about,
            libraries=kinds.libraries(spec),
            spec=spec,
            cells=tuple(text_cells(job, part, fields)),
            sample=Sample(selection=select(part), share=share, seed=job.recipe.seed) if cap else None,
        )
        for part in parts
    ]
