"""A manifest's recipe as its author would write it: without defaults, and without what a build has added."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from tokenmill.recipe.model import Recipe

_IMPLIED_KINDS = ("path", "pretrained", "text")


def own_keys(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Of a recipe that is no longer valid, only the keys with no value are left out."""
    keys = _without_additions({key: value for key, value in stored.items() if key in Recipe.model_fields})
    try:
        recipe = Recipe.model_validate(keys | {"output": "."})
    except ValidationError:
        return dict(_with_values(keys))
    own: dict[str, Any] = _own(recipe, keys)
    if own["layout"] == {"kind": "stream"}:
        del own["layout"]
    return own


def _without_additions(value: Any) -> Any:
    """A function's `args` are stored only as a digest."""
    if isinstance(value, list):
        return list(map(_without_additions, value))
    if not isinstance(value, dict):
        return value
    added = ("contents", "args") if "kind" in value or "function" in value else ()
    return {key: _without_additions(item) for key, item in value.items() if key not in added}


def _own(value: Any, stored: Any) -> Any:
    """What is `stored` of a value, less the defaults of every model in it."""
    if isinstance(value, BaseModel) and isinstance(stored, dict):
        own = {"kind": stored["kind"]} if stored.get("kind", "text") not in _IMPLIED_KINDS else {}
        for name, field in type(value).model_fields.items():
            if (key := field.alias or name) in stored and getattr(value, name) != field.default:
                own[key] = _own(getattr(value, name), stored[key])
        return own
    if isinstance(value, tuple) and isinstance(stored, list):
        return list(map(_own, value, stored))
    if isinstance(value, dict) and isinstance(stored, dict):
        return {key: _own(value.get(key), item) for key, item in stored.items()}
    return stored


def _with_values(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_values(item) for key, item in value.items() if item not in (None, [], {})}
    return list(map(_with_values, value)) if isinstance(value, list) else value
