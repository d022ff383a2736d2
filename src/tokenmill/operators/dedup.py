"""`dedup`: keeps one of each set of equal texts, across all parts, by their 128-bit hashes.

The hashes are divided by value into partitions of about RECORDS_PER_TASK, however large the corpus is, and each
partition is one step. The price is that every such step reads every part's hashes.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from tokenmill.engine.part import Part
from tokenmill.engine.performer import Performer, made_by
from tokenmill.engine.selection import KEPT, Listed, Selection
from tokenmill.engine.step import Step
from tokenmill.frozen import Frozen
from tokenmill.operators.base import Operation, Operator
from tokenmill.operators.facts import with_facts
from tokenmill.ragged import Array, offsets_of
from tokenmill.settings import TRAIN
from tokenmill.storage.columns import ArrayColumn
from tokenmill.storage.folder import File
from tokenmill.storage.store import Store

RECORDS_PER_TASK = 4_000_000


class Dedup(Operator):
    version = 1
    stage = "dedup"
    by_part = False
    compares = True

    kind: Literal["dedup"] = "dedup"

    def apply(self, use: Operation, parts: Iterable[Part], steps: Performer) -> Iterator[Part]:
        hashed = list(with_facts(use, parts, steps))
        compared = tuple(Compared(hashes=facts.hashes, selection=part.selection()) for part, facts in hashed)
        count = -(-sum(part.records for part, _ in hashed) // RECORDS_PER_TASK)
        after = made_by(part for part, _ in hashed)
        partitions = (
            FindDuplicates(label=f"hashes {at + 1} of {count}", after=after, parts=compared, partition=at, of=count)
            for at in range(count)
        )
        found = list(steps.all(partitions))
        for number, (part, _) in enumerate(hashed):
            if files := tuple(done.result.records[number] for done in found if number in done.result.records):
                part = part.with_mask(Listed(reason=use.name, phase=use.phase, local=False, files=files))
            yield replace(part, made_by=part.made_by | made_by(found))


class Compared(Frozen):
    """One part: the hashes of its text, and what decides which records are still kept, and in which split."""

    hashes: ArrayColumn
    selection: Selection


class Duplicates(Frozen):
    """The records to drop, for each part that has any."""

    records: dict[int, File]


class FindDuplicates(Step[Duplicates]):
    stage = "dedup"
    version = 1
    result = Duplicates
    cheap = True

    parts: tuple[Compared, ...]
    partition: int
    of: int

    def run(self, store: Store) -> Duplicates:
        hashes, numbers, train = zip(*(self._candidates(part, store) for part in self.parts), strict=True)
        repeated = _repeated(np.concatenate(hashes), np.concatenate(train))
        by_part = np.split(repeated, offsets_of(np.array([len(some) for some in numbers]))[1:-1])
        return Duplicates(
            records={at: store.keep_arrays(records=numbers[at][mask]) for at, mask in enumerate(by_part) if mask.any()}
        )

    def _candidates(self, part: Compared, store: Store) -> tuple[Array, Array, Array]:
        verdicts, hashes = part.selection.verdicts(store), part.hashes.read(store)
        ours = hashes[:, 1] % np.uint64(self.of) == self.partition
        numbers = np.flatnonzero(ours & (verdicts.reason == KEPT)).astype(np.int32)
        in_train = np.array([name == TRAIN for name in verdicts.splits])
        return hashes[numbers], numbers, in_train[verdicts.split[numbers]]

    def guess(self, store: Store) -> Duplicates:
        return Duplicates(records=dict.fromkeys(range(len(self.parts)), self.unknown_file()))


def _repeated(hashes: Array, train: Array) -> Array:
    """True for all but one of each set of equal hashes: the first that is held out, or else the first."""
    order = np.lexsort((train, hashes[:, 1], hashes[:, 0]))
    ordered = hashes[order]
    repeated = np.zeros(len(order), bool)
    repeated[order[1:]] = (ordered[1:] == ordered[:-1]).all(axis=1)
    return repeated
