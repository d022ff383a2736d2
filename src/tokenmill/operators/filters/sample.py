"""`sample`: keeps a share of the records, chosen by a hash of their text and the recipe's seed.

Each record draws one number, so a larger share holds the smaller, and equal texts are kept or dropped together. A
record that meets a second `sample` draws another.
"""

from collections.abc import Iterable
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from tokenmill.core.hashing import draw, hash_texts
from tokenmill.operators.base import Context, Operator
from tokenmill.operators.columns import VALUE, Batch, Columns, Rule
from tokenmill.operators.evidence import Evidence


class Sample(Operator):
    version = 2
    thresholds = frozenset({"share"})
    measures = ()

    kind: Literal["sample"] = "sample"
    share: float = Field(gt=0, le=1)
    _seed: int = 0
    _turn: int = 0

    def after(self, earlier: Iterable["Sample"]) -> Self:
        """The operator with a draw that none of these has."""
        later = self.model_copy()
        later._turn = max((one._turn + 1 for one in earlier), default=0)
        return later

    def resolve(self, context: Context) -> Self:
        seeded = self.model_copy()
        seeded._seed = context.seed
        return seeded

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"seed": self._seed, "turn": self._turn}

    def compute(self, batch: Batch) -> Columns:
        # Splits draw on one half of the hash, and a tokenizer's sample on the other. This must agree with neither.
        hashes = hash_texts(batch.text)
        return {VALUE: draw(hashes[:, :1] ^ hashes[:, 1:] ^ np.uint64(self._turn), self._seed, purpose=0)}

    def rules(self) -> list[Rule]:
        return [Rule(max=self.share, is_quota=True)]

    def section(self, evidence: Evidence) -> None:
        """It has none, since its numbers are random."""
