"""`sample`: keeps a share of the records, chosen by a hash of their text and the recipe's seed.

Each record draws one number, so a larger share holds the smaller, and equal texts are kept or dropped together.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import Field

from tokenmill.core.ragged import Array, Texts
from tokenmill.engine.facts import draw, hash_texts
from tokenmill.engine.part import Part
from tokenmill.operators.base import Operation
from tokenmill.operators.measure import Measure


class Sample(Measure):
    version = 1
    drops_as_asked = True
    thresholds = frozenset({"share"})

    kind: Literal["sample"] = "sample"
    share: float = Field(gt=0, le=1)
    _seed: int = 0

    def resolve(self, base: str, seed: int) -> Self:
        seeded = self.model_copy()
        seeded._seed = seed
        return seeded

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"seed": self._seed}

    @property
    def bounds(self) -> tuple[None, float]:
        return None, self.share

    def measure(self, texts: Texts) -> Array:
        # Splits draw on one half of the hash, and a tokenizer's sample on the other. This must agree with neither.
        hashes = hash_texts(texts)
        return draw(hashes[:, :1] ^ hashes[:, 1:], self._seed, purpose=0)

    def section(self, use: Operation, parts: Sequence[Part], tally: Counter[str]) -> None:
        """Its numbers are random, and show nothing."""
