"""The list of field kinds."""

from typing import Annotated

from pydantic import Tag

from tokenmill.core.settings import by_kind
from tokenmill.fields.chat.field import ChatField
from tokenmill.fields.labels import LabelField, TagsField
from tokenmill.fields.numbers import NumberField
from tokenmill.fields.text import TextField, TextPairField
from tokenmill.fields.tokens import TokensField

AnyField = Annotated[
    Annotated[TextField, Tag("text")]
    | Annotated[TextPairField, Tag("text_pair")]
    | Annotated[ChatField, Tag("chat")]
    | Annotated[TokensField, Tag("tokens")]
    | Annotated[LabelField, Tag("label")]
    | Annotated[TagsField, Tag("tags")]
    | Annotated[NumberField, Tag("number")]
    | Annotated[NumberField, Tag("numbers")],
    by_kind(lambda _: "text"),
]
