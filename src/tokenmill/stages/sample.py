"""The sample that trains a tokenizer. Survey finds out which records fill it, and Count reduces each part's to a tally.

Each record of the train split draws a number from its hash. The sample is the records whose draws are below one
threshold, whole, and the threshold is the highest at which they fit. A record that alone would fill the sample draws
nothing: it gives an excerpt in proportion to its size, so that neither one nor none of them is all the sample.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tokenmill.core.frozen import Frozen
from tokenmill.core.hashing import draw
from tokenmill.core.ragged import Array, Texts, positions_in
from tokenmill.core.settings import TRAIN
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine.splits import Selection
from tokenmill.engine.step import Step
from tokenmill.stages.affixes import AffixedText
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.settings import TokenizerSpec, TrainedSpec


class Bounds(Frozen):
    """A sample has the train records that draw less than `threshold`, and a `share` of each of `huge` bytes or more."""

    threshold: float = 1.0
    huge: int | None = None
    share: float = 1.0


class Sample(Bounds):
    """One part's share of the sample."""

    selection: Selection
    seed: int

    def candidates(self, lengths: Sequence[Array], store: Store) -> tuple[Array, Array, Array]:
        """The numbers, draws and sizes of the train records, given all the records' bytes in each column."""
        verdicts = self.selection.verdicts(store)
        rows = verdicts.kept_in(TRAIN)
        hashes = verdicts.hashes[rows]
        # Copies of one text draw apart, or they would all be in the sample or all be out.
        order = np.argsort(hashes[:, 1], kind="stable")
        hashes[order, 1] += positions_in(np.unique(hashes[:, 1], return_counts=True)[1]).astype(np.uint64)
        return rows, draw(hashes, self.seed, purpose=1), np.sum([some[rows] for some in lengths], axis=0)

    def take(self, columns: Sequence[Texts], store: Store) -> list[Texts]:
        if self.huge is None:
            rows = self.selection.verdicts(store).kept_in(TRAIN)
            return [column if len(rows) == len(column) else column.take(rows) for column in columns]
        rows, draws, sizes = self.candidates([column.lengths for column in columns], store)
        huge = sizes >= self.huge
        places = list(zip(rows[huge].tolist(), draws[huge].tolist(), strict=True))
        whole = [column.take(rows[~huge & (draws < self.threshold)]) for column in columns]
        excerpts = (self._excerpt(column[row], place) for column in columns for row, place in places)
        return [*whole, Texts.of(excerpts)]

    def _excerpt(self, text: Array, place: float) -> str:
        size = int(np.ceil(self.share * len(text)))
        start = int(place * (len(text) - size))
        return str(text[start : start + size].data, "utf-8", "ignore")


class Surveyed(Frozen):
    """The `draws` and `sizes` of a part's candidates, in a file. Then the bytes of all its records, and of the huge."""

    candidates: File
    size: int
    huge_size: int


class Survey(Step[Surveyed]):
    """A list of the records of a part that a sample could hold whole."""

    stage = "count"
    version = 1
    result = Surveyed
    reads_text = False

    texts: tuple[AffixedText, ...]
    sample: Sample

    def run(self, store: Store) -> Surveyed:
        _, draws, sizes = self.sample.candidates([text.read_lengths(store) for text in self.texts], store)
        huge = sizes >= self.sample.huge
        listed = ~huge & (draws < self.sample.threshold)
        candidates = store.put_arrays(draws=draws[listed], sizes=sizes[listed])
        return Surveyed(candidates=candidates, size=sizes.sum(), huge_size=sizes[huge].sum())


class Tallied(Frozen):
    """What a trainer needs to know about `size` bytes of text."""

    tally: File
    size: int


class Count(Step[Tallied]):
    """A part's tally. With no `sample`, every record of every split is counted."""

    stage = "count"
    version = 2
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
            columns = self.sample.take(columns, store)
        texts = columns[0] if len(columns) == 1 else Texts.join(columns)
        return Tallied(tally=store.put_arrays(**kinds.tally(self.trained, texts)), size=len(texts.values))
