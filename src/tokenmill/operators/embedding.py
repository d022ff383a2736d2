"""`embedding`: gives each record a text encoder's vector, as a column of its row."""

from typing import Literal

from tokenmill.operators.models.operator import ModelOperator


class Embedding(ModelOperator):
    kind: Literal["embedding"] = "embedding"

    def reasons(self, name: str) -> tuple[str, ...]:
        return ()

    def refusal(self, *, rows_are_records: bool) -> str | None:
        return None if rows_are_records else "an embedding needs the layout records or buckets"
