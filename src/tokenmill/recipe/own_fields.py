"""A source's own `fields`, which replace keys of the recipe's fields for that source."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from tokenmill.core.frozen import Frozen
from tokenmill.core.settings import Conflict
from tokenmill.fields.kinds import AnyField
from tokenmill.sources.settings import Source

_SHARED_KEYS = ("kind", "tokenizer", "names", "dtype", "of")
"""They say what a row's numbers mean."""
ORIGIN_KEYS = frozenset({"column", "columns", "template", "turns", "function"})
"""Each says where a field comes from, so one replaces any other."""


class InvalidOwnFields(ValueError):
    """The `cause` is about the recipe's `fields`, as they are for one source."""

    def __init__(self, source: int, cause: ValidationError) -> None:
        super().__init__(str(cause))
        self.source, self.cause = source, cause


class _Fields(Frozen):
    fields: dict[str, AnyField]


def fields_of_source(fields: Mapping[str, AnyField], source: Source, number: int) -> dict[str, AnyField]:
    """The recipe's fields, with the keys that the source at this position gives."""
    merged: dict[str, Any] = dict(fields)
    for name, own in source.fields.items():
        key = f"sources.{number}.fields.{name}"
        if name not in fields:
            raise Conflict(key, f"the recipe has no field {name!r}. Choose from {', '.join(fields)}")
        field = fields[name]
        for shared in _SHARED_KEYS:
            if shared in own and (shared, own[shared]) != ("kind", field.kind):
                raise Conflict(f"{key}.{shared}", f"this is the same for all sources. Set fields.{name}.{shared}")
        inherited = field.model_fields_set - (ORIGIN_KEYS if ORIGIN_KEYS & own.keys() else set())
        merged[name] = {"kind": field.kind, **{one: getattr(field, one) for one in inherited}, **own}
    try:
        return _Fields(fields=merged).fields
    except ValidationError as error:
        raise InvalidOwnFields(number, error) from None
