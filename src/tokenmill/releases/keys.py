"""The keys at which the stored recipes of two releases differ."""

from collections.abc import Iterator
from typing import Any, NamedTuple


class Change(NamedTuple):
    """A dotted key at which two stored recipes differ, and its values in them."""

    key: str
    before: Any
    after: Any


def changes(before: Any, after: Any, key: str = "") -> Iterator[Change]:
    """Each key that differs, as deep as both recipes have the same shape. A key that is absent counts as not set."""
    if key.endswith(".header") and (before, after) == (True, None):  # the default of earlier releases, and ours
        return
    if isinstance(before, list) and isinstance(after, list) and key in ("sources", "process"):
        before, after = dict(enumerate(before)), dict(enumerate(after))
    if not isinstance(before, dict) or not isinstance(after, dict):
        if before != after:
            yield Change(key, before, after)
    elif before.get("kind") != after.get("kind") and key not in ("fields", "annotate", "splits"):
        yield Change(f"{key}.kind", before.get("kind"), after.get("kind"))
    elif key == "fields" and list(before) != list(after) and set(before) == set(after):
        yield Change(key, list(before), list(after))
    else:
        for name in before | after:
            if key.endswith(".languages") and (name in before) != (name in after):  # an empty entry counts too
                yield Change(f"{key}.{name}", before.get(name), after.get(name))
            elif (name in before and name in after) or _is_set(before.get(name, after.get(name))):
                yield from changes(before.get(name), after.get(name), f"{key}.{name}".lstrip("."))


def _is_set(value: object) -> bool:
    return value is not None and value is not False and value not in ([], {})
