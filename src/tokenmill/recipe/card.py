"""A recipe's `card`: what the dataset card of an export says that no build can know."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from tokenmill.core.frozen import Frozen
from tokenmill.core.settings import one_or_many

_Line = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\r\n]*$")]


class Card(Frozen):
    """`license` and `languages` are the codes that the Hugging Face hub uses. `description` is Markdown."""

    title: _Line | None = None
    license: _Line | None = None
    languages: Annotated[tuple[_Line, ...], BeforeValidator(one_or_many)] = ()
    description: str | None = None
