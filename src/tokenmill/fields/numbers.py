"""The field kinds `number` and `numbers`."""

from typing import Literal

from tokenmill.core.settings import SourceColumn
from tokenmill.fields.base import ValueField
from tokenmill.fields.values import Numbers


class NumberField(ValueField):
    kind: Literal["number", "numbers"]
    column: SourceColumn | None = None
    dtype: Literal["float32", "int64"] = "float32"

    def source_columns(self, name: str) -> dict[str, SourceColumn]:
        return {name: name if self.column is None else self.column}

    def converter(self, base: str) -> Numbers:
        return Numbers(many=self.kind == "numbers", dtype=self.dtype)
