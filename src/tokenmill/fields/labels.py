"""The field kinds `label` and `tags`, whose values are names that stand for ids."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field

from tokenmill.core.errors import InputError
from tokenmill.core.settings import Conflict, Location, SourceColumn
from tokenmill.core.storage.urls import resolve
from tokenmill.fields.base import BaseField, ValueField
from tokenmill.fields.label_maps import read_names
from tokenmill.fields.text import TextField
from tokenmill.fields.values import Names, Numbers
from tokenmill.shards.columns import IGNORED, Column

Word = Annotated[str, Field(coerce_numbers_to_str=True)]


class NamedField(ValueField):
    """A field whose values are names. `names` is a list of them, or a file with one a line."""

    column: SourceColumn | None = None
    names: tuple[Word, ...] | Location | None = None

    def source_columns(self, name: str) -> dict[str, SourceColumn]:
        return {name: name if self.column is None else self.column}

    def _given_names(self, base: str) -> tuple[str, ...] | None:
        names = read_names(resolve(self.names, base)) if isinstance(self.names, str) else self.names
        if names is not None and (not names or len(set(names)) < len(names)):
            raise InputError("the names must be one or more, each listed once.")
        return names


class LabelField(NamedField):
    kind: Literal["label"] = "label"

    def converter(self, base: str) -> Names:
        return Names(many=False, dtype="int64", names=self._given_names(base))


class TagsField(NamedField):
    kind: Literal["tags"] = "tags"
    of: str

    @property
    def tagged_field(self) -> str:
        return self.of

    def check(self, name: str, fields: Mapping[str, BaseField]) -> None:
        words = fields.get(self.of)
        if not isinstance(words, TextField):
            raise Conflict(f"fields.{name}.of", f"{self.of!r} is not a field of kind text")
        if any(words.affixes) or words.template is not None or words.parse_special or words.fim:
            raise Conflict(
                f"fields.{self.of}", "a text that has tags takes no prefix or suffix, template, parse_special or fim"
            )

    def converter(self, base: str) -> Names:
        return Names(many=True, dtype="int32", names=self._given_names(base))

    def row_column(self, name: str, converter: Names | Numbers) -> Column:
        return Column(name=name, dtype=converter.dtype, shape="ragged", pad=IGNORED, follows=self.of)
