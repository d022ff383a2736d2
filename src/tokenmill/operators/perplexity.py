"""`perplexity`: scores a record by how much it surprises a causal language model."""

from typing import Literal

from tokenmill.operators.models.operator import Score


class Perplexity(Score):
    logarithmic = True

    kind: Literal["perplexity"] = "perplexity"
