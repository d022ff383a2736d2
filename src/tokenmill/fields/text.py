"""The field kinds `text` and `text_pair`."""

from typing import Literal, Self

from pydantic import AliasChoices, Field, model_validator

from tokenmill.core.settings import SourceColumn
from tokenmill.fields.base import Position, TokenField
from tokenmill.fields.fim import Fim
from tokenmill.fields.framing import Frame
from tokenmill.fields.template import TemplateComposer, TemplateSource, refuse_hidden_tokens
from tokenmill.shards.columns import Column
from tokenmill.tokenizers.base import Tokenizer


class TextField(TokenField):
    joinable = True

    kind: Literal["text"] = "text"
    column: SourceColumn | None = None
    template: TemplateSource | None = None
    prefix: str = ""
    suffix: str = ""
    loss: bool = True
    fim: Fim | None = Field(None, exclude_if=lambda fim: fim is None)

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if self.template is not None and self.column is not None:
            raise ValueError("a field has both column and template. Keep one: a template names its own columns")
        return self

    def source_columns(self, name: str) -> dict[str, SourceColumn]:
        return {name: name if self.column is None else self.column}

    def composer(self, name: str) -> TemplateComposer | None:
        return None if self.template is None else TemplateComposer(template=self.template)

    def frame(self, tokenizer: Tokenizer, position: Position) -> Frame:
        if self.template is not None and not self.parse_special:
            refuse_hidden_tokens(self.template, [token.content for token in tokenizer.specials])
        return super().frame(tokenizer, position)

    @property
    def may_spell_tokens(self) -> bool:
        return self.template is not None or super().may_spell_tokens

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
