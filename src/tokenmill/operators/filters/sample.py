"""`sample`: keeps a share of the records, chosen by a hash of their text and the recipe's seed.

Each record draws one number, so a larger share holds the smaller, and equal texts are kept or dropped together.
"""

from typing import Any, Literal, Self

from pydantic import Field

from tokenmill.core.hashing import draw, hash_texts
from tokenmill.operators.base import Context, Operator
from tokenmill.operators.columns import VALUE, Batch, Columns, Rule
from tokenmill.operators.evidence import Evidence


class Sample(Operator):
    version = 1
    thresholds = frozenset({"share"})

    kind: Literal["sample"] = "sample"
    share: float = Field(gt=0, le=1)
    _seed: int = 0

    def resolve(self, context: Context) -> Self:
        seeded = self.model_copy()
        seeded._seed = context.seed
        return seeded

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"seed": self._seed}

    def compute(self, batch: Batch) -> Columns:
        # Splits draw on one half of the hash, and a tokenizer's sample on the other. This must agree with neither.
        hashes = hash_texts(batch.text)
        return {VALUE: draw(hashes[:, :1] ^ hashes[:, 1:], self._seed, purpose=0)}

    def rules(self) -> list[Rule]:
        return [Rule(max=self.share, is_quota=True)]

    def section(self, evidence: Evidence) -> None:
        """It has none, since its numbers are random."""
