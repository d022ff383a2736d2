"""The funnel: how many records and bytes each operator was given of a finished part, and how many it left."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from pydantic import InstanceOf

from tokenmill.core.ragged import Array
from tokenmill.core.storage.store import Store
from tokenmill.core.storage.texts import IN_KEY, TextColumn
from tokenmill.engine.keys import code_digest, key_of
from tokenmill.engine.part import Part
from tokenmill.engine.stats import Stats
from tokenmill.engine.step import Step
from tokenmill.operators.evidence import BYTES_LEFT, GIVEN, LEFT, Tally, bytes_dropped_as, dropped_as, outlast
from tokenmill.operators.operation import Operation
from tokenmill.operators.quoting import PartReader

LOADED = "load"
"""The key of the tally of the parts as they were loaded."""
_TALLIED = {"source", "records", "columns", "loaded", "masks", "visits"}


class Funnel(Stats):
    """Each operation's tally by its key in the recipe, and that of LOADED."""

    tallies: dict[str, dict[str, int]] = {}


def tally_part(operations: Sequence[Operation], part: Part, store: Store) -> Funnel:
    reader = PartReader()
    reasons = reader.reasons(part, store)
    dropped_by = np.bincount(reasons, minlength=len(part.masks) + 1).tolist()[1:]
    lengths = cache(lambda column: column.read_lengths(store))

    def size_of(texts: Mapping[str, TextColumn], chosen: Array) -> int:
        return sum(text.size if chosen.all() else int(lengths(text)[chosen].sum()) for text in texts.values())

    tallies = {LOADED: Tally({LEFT: part.records, BYTES_LEFT: sum(text.size for text in part.loaded.values())})}
    for operation in operations:
        visit = part.visits[operation.recipe_key]
        left = outlast(reasons, visit.stop_mask)
        tally = tallies[operation.recipe_key] = Tally({LEFT: int(left.sum()), BYTES_LEFT: size_of(visit.after, left)})
        if operation.covers(part):
            passage = operation.passage(part, store, reader)
            given = passage.reaching() if operation.meets else np.flatnonzero(outlast(reasons, visit.first_mask))
            tally[GIVEN] = len(given)
            for number in filter(dropped_by.__getitem__, range(visit.first_mask, visit.stop_mask)):
                reason = part.masks[number].reason
                tally[dropped_as(reason)] += dropped_by[number]
                tally[bytes_dropped_as(reason)] += size_of(visit.after | visit.before, reasons == number + 1)
            tally.update(operation.operator.tally(passage))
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
