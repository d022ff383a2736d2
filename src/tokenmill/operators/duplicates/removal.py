"""What `line_dedup` and `span_dedup` share: they take repeated text out of records, and keep the records."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from tokenmill.core.ragged import Array, Texts
from tokenmill.operators.columns import CHANGED, RECEIVED, TEXT, Batch, Columns
from tokenmill.operators.comparison import ComparisonBy
from tokenmill.operators.evidence import Passage, Tally
from tokenmill.operators.sections import tally_changes


class Removal(ComparisonBy):
    """A comparison whose shuffle sends each part the places of the text that is to go."""

    @abstractmethod
    def remove(self, batch: Batch, places: Mapping[str, Array]) -> tuple[Sequence[Texts], Array]:
        """The fields without the text at these places, and the positions of the records that have changed."""

    def reads(self) -> list[str]:
        return [TEXT, RECEIVED]

    def writes(self) -> list[str]:
        return [TEXT, CHANGED]

    def compute(self, batch: Batch) -> Columns:
        changed = np.zeros(len(batch), np.uint8)
        if not (places := batch[RECEIVED]):
            return {TEXT: batch.fields, CHANGED: changed}
        fields, positions = self.remove(batch, places)
        changed[positions] = 1
        return {TEXT: fields, CHANGED: changed}

    def tally(self, passage: Passage) -> Tally:
        return tally_changes(passage)
