"""Dedup: exact duplicates across all sources, by 128-bit hashes.

The hashes are divided among tasks by value, so that each holds about RECORDS_PER_TASK of them however large the
corpus is. The price is that every task reads every part's hashes.
"""

from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from tokenmill.engine.runner import Runner
from tokenmill.engine.step import Step
from tokenmill.frozen import Frozen
from tokenmill.ragged import Array, offsets_of
from tokenmill.recipe.model import TRAIN
from tokenmill.steps.job import Job
from tokenmill.steps.load import Part
from tokenmill.steps.selection import KEPT, Selection
from tokenmill.storage.folder import File
from tokenmill.storage.store import Store

RECORDS_PER_TASK = 4_000_000

Selector: TypeAlias = Callable[[Part], Selection]


class Duplicates(Frozen):
    """The rows to drop, for each part that has any."""

    rows: dict[int, File]


class Dedup(Step[Duplicates]):
    stage = "dedup"
    version = 1
    result = Duplicates
    cheap = True

    parts: tuple[Selection, ...]
    share: int
    shares: int

    def run(self, store: Store) -> Duplicates:
        hashes, rows, train = zip(*(self._candidates(part, store) for part in self.parts), strict=True)
        repeated = _repeated(np.concatenate(hashes), np.concatenate(train))
        masks = np.split(repeated, offsets_of(np.array([len(some) for some in rows]))[1:-1])
        return Duplicates(
            rows={index: store.keep_arrays(rows=rows[index][mask]) for index, mask in enumerate(masks) if mask.any()}
        )

    def _candidates(self, part: Selection, store: Store) -> tuple[Array, Array, Array]:
        verdicts = part.verdicts(store)
        ours = verdicts.hashes[:, 1] % np.uint64(self.shares) == self.share
        rows = np.flatnonzero(ours & (verdicts.reason == KEPT)).astype(np.int32)
        in_train = np.array([name == TRAIN for name in verdicts.splits])
        return verdicts.hashes[rows], rows, in_train[verdicts.split[rows]]


def _repeated(hashes: Array, train: Array) -> Array:
    """True for all but one of each set of equal hashes: the first that is held out, or else the first."""
    order = np.lexsort((train, hashes[:, 1], hashes[:, 0]))
    ordered = hashes[order]
    repeated = np.zeros(len(order), bool)
    repeated[order[1:]] = (ordered[1:] == ordered[:-1]).all(axis=1)
    return repeated


def select_records(job: Job, parts: Iterable[Part], run: Runner) -> Selector:
    """Each part's selection. Only dedup has to wait for every part."""
    if not job.recipe.clean.dedup:
        return lambda part: Selection.of(job.recipe, part)
    plain = tuple(Selection.of(job.recipe, part) for part in parts)
    shares = -(-sum(part.stored.records for part in parts) // RECORDS_PER_TASK)
    found = run.all(
        Dedup(label=f"hashes {share + 1} of {shares}", parts=plain, share=share, shares=shares)
        for share in range(shares)
    )
    return lambda part: plain[part.index].model_copy(
        update={"duplicates": tuple(some.rows[part.index] for some in found if part.index in some.rows)}
    )
