"""Masks say which records of a part are dropped, and why. A mask is bounds on a stored column, so it copies no data."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from pydantic import Field

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array
from tokenmill.core.storage.columns import ArrayColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine.step import Step

KEPT = 0


class Mask(Frozen):
    """Drops the records whose value in a column is NaN or outside the bounds. The bounds themselves are kept."""

    reason: str
    column: ArrayColumn
    min: float | None = None
    max: float | None = None
    among: ArrayColumn | None = None
    """If it has this, it drops only records that have 1 there."""
    spares: ArrayColumn | None = Field(None, exclude_if=lambda spares: spares is None)
    """If it has this, it drops only records that have 0 there."""
    shows_value: bool = False
    """Whether the list of dropped records gives each one's value."""
    shown: ArrayColumn | None = None
    """The column that it gives there instead."""
    skips_work: bool = False
    """Whether later stages may leave the records that it drops undone. If other parts have a say in which those are,
    they must not: an edit to one part would then redo the others."""
    is_late: bool = False
    """Whether it is added only after whatever is fitted to the corpus, which must therefore ignore it."""

    def drops(self, values: Array) -> Array:
        values = values.astype(np.float64)
        low = -np.inf if self.min is None else self.min
        high = np.inf if self.max is None else self.max
        return ~((values >= low) & (values <= high))


def first_reasons(masks: Sequence[Mask], records: int, store: Store) -> Array:
    """For each record, KEPT, or else the number of the first mask that drops it, counting from 1."""
    reasons = np.zeros(records, np.uint16)
    read = lru_cache(maxsize=2)(store.read_arrays)  # neighbouring masks often have their columns in one file
    for number, mask in enumerate(masks, 1):
        dropped = mask.drops(read(mask.column.file)[mask.column.name])
        if mask.among:
            dropped &= read(mask.among.file)[mask.among.name] == 1
        if mask.spares:
            dropped &= read(mask.spares.file)[mask.spares.name] == 0
        reasons[dropped & (reasons == KEPT)] = number
    return reasons


class Subset(Frozen):
    """Some records of a part: those whose rows are listed in the `file`, or without one, all."""

    file: File | None

    def rows(self, records: int, store: Store) -> Array:
        return store.read_arrays(self.file)["rows"] if self.file else np.arange(records)


ALL_RECORDS = Subset(file=None)


class Select(Step[Subset]):
    """Lists the records that some masks keep.

    A costly step that skips dropped records is keyed by this list, and not by the masks. So a new threshold repeats it
    only on the parts in which other records are kept.
    """

    stage = "select"
    version = 2
    result = Subset
    cheap = True

    masks: tuple[Mask, ...]
    records: int

    def run(self, store: Store) -> Subset:
        kept = np.flatnonzero(first_reasons(self.masks, self.records, store) == KEPT)
        return ALL_RECORDS if len(kept) == self.records else Subset(file=store.put_arrays(rows=kept))
