"""The field kinds `text` and `text_pair`."""

from typing import Literal

from pydantic import AliasChoices, Field

from tokenmill.columns import Column
from tokenmill.fields.base import TokenField
from tokenmill.settings import SourceColumn


class TextField(TokenField):
    joinable = True

    kind: Literal["text"] = "text"
    column: SourceColumn | None = None
    prefix: str = ""
    suffix: str = ""
    loss: bool = True

    def source_columns(self, name: str) -> dict[str, SourceColumn]:
        return {name: name if self.column is None else self.column}

    @property
    def affixes(self) -> tuple[str, str]:
        return self.prefix, self.suffix

    @property
    def is_learnt(self) -> bool:
        return self.loss


class TextPairField(TokenField):
    is_pair = True

    kind: Literal["text_pair"] = "text_pair"
    columns: tuple[SourceColumn, SourceColumn] = Field(validation_alias=AliasChoices("columns", "column"))

    def source_columns(self, name: str) -> dict[str, SourceColumn]:
        return {f"{name}.{side}": column for side, column in enumerate(self.columns)}

    def row_columns(self, ids: Column) -> list[Column]:
        return [ids, Column(name=f"{ids.name}_segment_ids", dtype="uint8", shape="ragged", follows=ids.name)]
