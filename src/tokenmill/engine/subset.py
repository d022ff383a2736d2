"""The records that some masks leave, as a file of their numbers.

A costly step that skips dropped records is keyed by that file, and not by the masks. So a new threshold repeats it
only on the parts where other records are kept.
"""

import numpy as np

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, Texts
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine.selection import KEPT, Mask, first_reasons
from tokenmill.engine.step import Step


class Subset(Frozen):
    """Some records of a part. Without a `file`, it is all of them."""

    file: File | None = None

    def numbers(self, records: int, store: Store) -> Array:
        return store.read_arrays(self.file)["records"] if self.file else np.arange(records)

    def take(self, texts: Texts, store: Store) -> Texts:
        return texts.take(self.numbers(len(texts), store)) if self.file else texts

    def spread_values(self, values: Array, records: int, store: Store) -> Array:
        """A value for every record, from those of the subset. The others get NaN."""
        if not self.file:
            return values
        whole = np.full((records, *values.shape[1:]), np.nan, values.dtype)
        whole[self.numbers(records, store)] = values
        return whole


class Select(Step[Subset]):
    stage = "select"
    version = 1
    result = Subset
    cheap = True

    masks: tuple[Mask, ...]
    records: int

    def run(self, store: Store) -> Subset:
        kept = np.flatnonzero(first_reasons(self.masks, self.records, store) == KEPT)
        return Subset(file=None if len(kept) == self.records else store.keep_arrays(records=kept))

    def guess(self, store: Store) -> Subset:
        return Subset(file=self.unknown_file())
