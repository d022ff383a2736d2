"""The funnel: how many records and bytes of a finished part are left after each operator, and what else drops some."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from pydantic import InstanceOf

from tokenmill.core.ragged import Array
from tokenmill.core.storage.store import Store
from tokenmill.core.storage.texts import IN_KEY, TextColumn
from tokenmill.engine.keys import code_digest, key_of
from tokenmill.engine.part import Part, Visit
from tokenmill.engine.stats import Stats
from tokenmill.engine.step import Step
from tokenmill.operators.evidence import BYTES_LEFT, GIVEN, LEFT, Tally, bytes_dropped_as, dropped_as, outlast
from tokenmill.operators.operation import Operation
from tokenmill.operators.quoting import PartReader
from tokenmill.shards.ledger import BAD_RECORD

LOADED, DIVIDED, TAKEN = "load", "divide", "take"
"""The keys of the tallies that are no operation's: those after loading, the sized splits, and a source's `take`."""
_TALLIED = {"source", "records", "rejects", "columns", "loaded", "masks", "visits"}


class Funnel(Stats):
    """Each operation's tally by its key in the recipe, and those of LOADED, DIVIDED and TAKEN."""

    tallies: dict[str, dict[str, int]] = {}


def tally_part(operations: Sequence[Operation], part: Part, store: Store) -> Funnel:
    reader = PartReader()
    reasons = reader.reasons(part, store)
    dropped_by = np.bincount(reasons, minlength=len(part.masks) + 1).tolist()[1:]
    lengths = cache(lambda column: column.read_lengths(store))

    def size_of(texts: Mapping[str, TextColumn], chosen: Array) -> int:
        return sum(text.size if chosen.all() else int(lengths(text)[chosen].sum()) for text in texts.values())

    def tally_of(visit: Visit) -> Tally:
        left = outlast(reasons, visit.stop_mask)
        tally = Tally({LEFT: int(left.sum()), BYTES_LEFT: size_of(visit.after, left)})
        for number in filter(dropped_by.__getitem__, range(visit.first_mask, visit.stop_mask)):
            reason = part.masks[number].reason
            tally[dropped_as(reason)] += dropped_by[number]
            tally[bytes_dropped_as(reason)] += size_of(visit.after | visit.before, reasons == number + 1)
        return tally

    def unchanged(texts: dict[str, TextColumn], first_mask: int, stop_mask: int) -> Tally:
        return tally_of(Visit(first_mask=first_mask, stop_mask=stop_mask, before=texts, after=texts))

    rejects = Tally({BAD_RECORD: part.rejects.count}) + Tally(part.rejects.discarded)
    tallies = {LOADED: unchanged(part.loaded, 0, 0)}
    tallies[LOADED].update({dropped_as(reason): count for reason, count in rejects.items()})
    visits = [part.visits[operation.recipe_key] for operation in operations]
    tallies[DIVIDED] = unchanged(part.loaded, 0, visits[0].first_mask if visits else 0)
    for operation, visit in zip(operations, visits, strict=True):
        tally = tallies[operation.recipe_key] = tally_of(visit)
        if operation.covers(part):
            passage = operation.passage(part, store, reader)
            given = passage.reaching() if operation.meets else np.flatnonzero(outlast(reasons, visit.first_mask))
            tally[GIVEN] = len(given)
            tally.update(operation.operator.tally(passage))
    texts, masks = (visits[-1].after, visits[-1].stop_mask) if visits else (part.loaded, 0)
    tallies[TAKEN] = unchanged(texts, masks, len(part.masks))
    return Funnel.model_validate({"tallies": tallies})


class TallyPart(Step[Funnel]):
    """A part's tallies are cached, because they read all of its masks."""

    stage = "publish"
    version = 1
    result = Funnel
    counted = False

    operations: tuple[InstanceOf[Operation], ...]
    part: InstanceOf[Part]

    def keyed(self) -> dict[str, Any]:
        """Operators have no version for their tallies, so any change to the code counts."""
        held = self.part.model_dump_json(include=_TALLIED, context=IN_KEY)
        return {"of": key_of(code_digest(), self.operations, held)}

    def run(self, store: Store) -> Funnel:
        return tally_part(self.operations, self.part, store)
