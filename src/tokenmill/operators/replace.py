"""`replace`: every match of a regular expression becomes another text.

The pattern has Python's syntax. It is run by the library `regex`, because `re` cannot be stopped.
"""

import re
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from tokenmill.errors import InputError
from tokenmill.operators.rewrite import Rewrite

SECONDS = 10
"""The time that a pattern gets for one text, and once more for every ten million characters in it."""


class Replace(Rewrite):
    model_config = ConfigDict(serialize_by_alias=True)

    version = 1
    libraries = ("regex",)

    kind: Literal["replace"] = "replace"
    pattern: str = Field(min_length=1, coerce_numbers_to_str=True)
    replacement: str = Field(alias="with", coerce_numbers_to_str=True)

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"not a regular expression: {error}. Correct it, and put it in single quotes") from None
        return pattern

    @model_validator(mode="after")
    def _names_its_groups(self) -> Self:
        try:
            re.sub(self.pattern, self.replacement, "")
        except (re.error, IndexError) as error:
            raise ValueError(f"`with` does not fit the pattern: {error}. Write a backslash itself as two") from None
        return self

    @cached_property
    def _compiled(self) -> Any:
        import regex

        return regex.compile(self.pattern, regex.VERSION0)

    def rewrite(self, text: str) -> str:
        seconds = SECONDS * (1 + len(text) / 1e7)
        try:
            return str(self._compiled.sub(self.replacement, text, timeout=seconds))
        except TimeoutError:
            raise InputError(
                f"the pattern has not finished with this record after {seconds:.0f} seconds. "
                "Rewrite it without a repetition inside a repetition, such as (a+)+."
            ) from None
