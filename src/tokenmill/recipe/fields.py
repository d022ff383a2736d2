"""Recipe keys that say what a record's columns mean."""

from typing import Annotated, Literal

from pydantic import AliasChoices, BeforeValidator, Field, Tag

from tokenmill.frozen import Frozen
from tokenmill.settings import Column, Location, by_kind
from tokenmill.tokenizers.settings import TokenizerSpec

_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}


def _switch(value: object) -> object:
    """Most vocabularies have a token `no`, which `end_token: no` must not add."""
    return _SWITCHES.get(value.lower(), value) if isinstance(value, str) else value


Word = Annotated[str, Field(coerce_numbers_to_str=True)]
Token = Annotated[bool | str, BeforeValidator(_switch)]
"""Whether to add the tokenizer's own token, or the spelling of another."""


class TokenField(Frozen):
    """A field that goes through a tokenizer. `max_length` counts the tokens added around the text."""

    max_length: int | None = Field(None, gt=0)
    keep: Literal["start", "end"] = "start"
    start_token: Token = False
    end_token: Token | None = None
    special_tokens: bool = False
    tokenizer: TokenizerSpec | None = None


class TextField(TokenField):
    kind: Literal["text"] = "text"
    column: Column | None = None
    prefix: str = ""
    suffix: str = ""
    loss: bool = True


class TextPairField(TokenField):
    kind: Literal["text_pair"] = "text_pair"
    columns: tuple[Column, Column] = Field(validation_alias=AliasChoices("columns", "column"))


class NamedField(Frozen):
    """A field whose values are names, each standing for an id. `names` is a list, or a file with one a line."""

    column: Column | None = None
    names: tuple[Word, ...] | Location | None = None


class LabelField(NamedField):
    kind: Literal["label"] = "label"


class TagsField(NamedField):
    kind: Literal["tags"] = "tags"
    of: str


class NumberField(Frozen):
    kind: Literal["number", "numbers"]
    column: Column | None = None
    dtype: Literal["float32", "int64"] = "float32"


FieldSpec = Annotated[
    Annotated[TextField, Tag("text")]
    | Annotated[TextPairField, Tag("text_pair")]
    | Annotated[LabelField, Tag("label")]
    | Annotated[TagsField, Tag("tags")]
    | Annotated[NumberField, Tag("number")]
    | Annotated[NumberField, Tag("numbers")],
    by_kind(lambda _: "text"),
]
