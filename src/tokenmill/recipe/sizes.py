"""The values of a recipe's `splits`: a share of the records, or a size."""

import re
from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import Discriminator, Field, Tag, ValidationError, WrapValidator

from tokenmill.core.settings import Amount

NOT_TAKEN = "not_taken"
"""The ledger's reason for the records that are past a source's `take`."""


class SplitSize(Amount):
    """The size of a held-out split: in all, or for each source that names no split."""

    per: Literal["source"] | None = None


def _form_of(value: object) -> str:
    return "size" if isinstance(value, dict | SplitSize) else "share"


def _is_no_count(share: object, validate: Callable[[object], float]) -> float:
    try:
        return validate(share)
    except ValidationError:
        if re.fullmatch(r"[1-9][0-9_]*|[0-9.]+[kmbt]", str(share).lower()):
            raise ValueError(
                f"a share is at most 1. For a size, write {{tokens: {share}}} or {{records: {share}}}"
            ) from None
        raise


ShareOrSize = Annotated[
    Annotated[float, Field(gt=0, le=1), WrapValidator(_is_no_count), Tag("share")] | Annotated[SplitSize, Tag("size")],
    Discriminator(_form_of),
]
