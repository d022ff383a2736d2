"""Users' regular expressions. They have Python's syntax, and are run by the library `regex`: `re` cannot be stopped."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, Field, WrapValidator

from tokenmill.core.errors import InputError

T = TypeVar("T")

SECONDS = 10
"""The time that a pattern gets for one text, and once more for every ten million characters in it."""


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression: {error}. Correct it, and put it in single quotes") from None
    return pattern


def _no_decimal(value: object, validate: Callable[[object], str]) -> str:
    if isinstance(value, float):
        raise ValueError("a decimal number loses its spelling, so that 1.10 would be 1.1. Put it in single quotes")
    return validate(value)


NO_DECIMAL = WrapValidator(_no_decimal)
"""For a key of text that may be given as a whole number."""

Pattern = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True), NO_DECIMAL, AfterValidator(_compiles)]


@lru_cache(maxsize=128)
def _compiled(pattern: str) -> Any:
    import regex

    return regex.compile(pattern, regex.VERSION0)


def is_found(pattern: str, text: str) -> bool:
    return _in_time(_compiled(pattern).search, text) is not None


def replaced(pattern: str, replacement: str, text: str) -> str:
    return str(_in_time(_compiled(pattern).sub, replacement, text))


def _in_time(method: Callable[..., T], *arguments: str) -> T:
    seconds = SECONDS * (1 + len(arguments[-1]) / 1e7)
    try:
        return method(*arguments, timeout=seconds)
    except TimeoutError:
        raise InputError(
            f"the pattern has not finished with this record after {seconds:.0f} seconds. "
            "Rewrite it without a repetition inside a repetition, such as (a+)+."
        ) from None
