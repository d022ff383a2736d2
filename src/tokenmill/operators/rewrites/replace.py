"""`replace`: every match of a regular expression becomes another text."""

import re
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from tokenmill.operators.patterns import NO_DECIMAL, Pattern, replaced
from tokenmill.operators.rewrites.rewrite import Rewrite


class Replace(Rewrite):
    model_config = ConfigDict(serialize_by_alias=True)

    version = 2
    libraries = ("regex",)

    kind: Literal["replace"] = "replace"
    pattern: Pattern
    replacement: Annotated[str, Field(alias="with", coerce_numbers_to_str=True), NO_DECIMAL]

    @model_validator(mode="after")
    def _names_its_groups(self) -> Self:
        try:
            re.sub(self.pattern, self.replacement, "")
        except (re.error, IndexError) as error:
            raise ValueError(f"`with` does not fit the pattern: {error}. Write a backslash itself as two") from None
        return self

    def rewrite(self, text: str) -> str:
        return replaced(self.pattern, self.replacement, text)
