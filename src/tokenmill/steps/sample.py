"""Count: what each part gives to a tokenizer's sample, reduced to what its trainer needs."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tokenmill.engine.facts import draw
from tokenmill.engine.part import Part
from tokenmill.engine.selection import Selection
from tokenmill.engine.step import Step
from tokenmill.frozen import Frozen
from tokenmill.ragged import Array, Texts
from tokenmill.settings import TRAIN
from tokenmill.steps.build import Setup
from tokenmill.storage.columns import TextColumn
from tokenmill.storage.folder import File
from tokenmill.storage.store import Store
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.settings import TokenizerSpec, TrainedSpec


class AffixedText(Frozen):
    """A column of text, as the tokenizer will see it."""

    column: TextColumn
    prefix: str = ""
    suffix: str = ""

    def read(self, store: Store) -> Texts:
        texts = self.column.read(store)
        if not (self.prefix or self.suffix):
            return texts
        return Texts.of(self.prefix + text + self.suffix for text in texts.strings())


def affixed_texts(setup: Setup, part: Part, fields: Iterable[str]) -> dict[str, AffixedText]:
    """Some text fields' columns, by name."""
    texts = {}
    for name in fields:
        prefix, suffix = setup.recipe.token_fields[name].affixes
        for column in setup.schema.columns_of(name):
            texts[column] = AffixedText(column=part.column(column, TextColumn), prefix=prefix, suffix=suffix)
    return texts


class Sample(Frozen):
    """About `share` of the bytes of a part's train split: its records in an order given by their hashes."""

    selection: Selection
    share: float
    seed: int

    def draw(self, columns: Sequence[Texts], store: Store) -> list[Texts]:
        verdicts = self.selection.verdicts(store)
        rows = verdicts.kept_in(TRAIN)
        if self.share >= 1:
            return [column if len(rows) == len(column) else column.take(rows) for column in columns]
        rows = rows[np.argsort(draw(verdicts.hashes[rows], self.seed, purpose=1), kind="stable")]
        return [first_bytes(column, rows, int(np.ceil(self.share * column.lengths[rows].sum()))) for column in columns]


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
    texts: tuple[AffixedText, ...]
    sample: Sample | None

    @property
    def trained(self) -> TrainedSpec:
        assert isinstance(self.spec, TrainedSpec)
        return self.spec

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"spec": kinds.tally_settings(self.trained)}

    def run(self, store: Store) -> Tallied:
        columns = [text.read(store) for text in self.texts]
        if self.sample:
            columns = self.sample.draw(columns, store)
        texts = columns[0] if len(columns) == 1 else Texts.join(columns)
        return Tallied(tally=store.keep_arrays(**kinds.tally(self.trained, texts)), size=len(texts.values))

    def guess(self, store: Store) -> Tallied:
        return Tallied(tally=self.unknown_file(), size=1)


def count_steps(setup: Setup, spec: TokenizerSpec, fields: Sequence[str], parts: Sequence[Part]) -> list[Count]:
    """The thresholds of `annotate` do not apply yet, so that a new one trains no tokenizer."""
    cap: int | None = dict(spec).get("sample_size")
    texts = [
        (part, tuple(affixed_texts(setup, part, fields).values()))
        for part in parts
        if cap is None or part.splitting.rest == TRAIN
    ]
    total = sum(text.column.size * part.splitting.rest_share for part, some in texts for text in some)
    share, seed = 1.0 if cap is None or cap >= total else cap / total, setup.recipe.seed
    return [
        Count(
            **part.about(),
            libraries=kinds.libraries(spec),
            spec=spec,
            texts=some,
            sample=Sample(selection=part.selection(without="annotate"), share=share, seed=seed) if cap else None,
        )
        for part, some in texts
    ]
