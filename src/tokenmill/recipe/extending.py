"""`extends`: a recipe's keys over those of another, its *base*. The recipe is then a *variant* of that one."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import ValidationError

from tokenmill.core.errors import InputError
from tokenmill.core.storage.urls import is_url, resolve
from tokenmill.recipe.document import MAX_DEPTH, Document, Key, long_form
from tokenmill.recipe.model import Recipe

_NEVER_INHERITED = ("output", "extends")


class Base(NamedTuple):
    """The `output` of a recipe that a build is a variant of, and whether that recipe has `pii`.

    It `is_own` if it is the build's own recipe, which was given another output.
    """

    output: str
    has_pii: bool
    is_own: bool = False

    @classmethod
    def of(cls, document: Document, *, is_own: bool = False) -> list["Base"]:
        """A recipe that is only there to be extended may have no output, or none that it could be built in."""
        if not isinstance(output := document.values.get("output"), str) or not output or "\0" in output:
            return []
        if os.path.isfile(path := resolve(output, document.folder)):
            return []
        operators = long_form(document.values.get("process"), "kind")
        has_pii = any(isinstance(operator, dict) and operator.get("kind") == "pii" for operator in operators)
        return [cls(path, has_pii, is_own)]


def extend(document: Document, variants: Sequence[Document] = ()) -> list[Base]:
    """Put the keys that a document inherits into it. Gives its bases, the nearest first."""
    if (named := document.values.get("extends")) is None:
        return []
    base = _read_base(named, [*variants, document])
    earlier = extend(base, [*variants, document])
    removed = {name for name, value in document.values.items() if value is None}
    offered = {name: value for name, value in base.values.items() if name not in _NEVER_INHERITED}
    inherited = list[Key]()
    merged = _merged(offered, document.values, (), base, inherited)
    document.values = {name: value for name, value in merged.items() if name not in removed}
    for key in inherited:
        document.inherit(key, base)
    document.files += base.files
    return [*Base.of(base), *earlier]


def _read_base(named: object, variants: Sequence[Document]) -> Document:
    """That of the last of some variants, of which each extends the next."""
    variant = variants[-1]

    def refused(problem: str) -> InputError:
        return variant.error(("extends",), problem)

    if not isinstance(named, str) or not named or "\0" in named or is_url(path := resolve(named, variant.folder)):
        raise refused("this is not a recipe's path. Give one YAML file on this machine")
    for at, earlier in enumerate(variants):
        if earlier.files and os.path.realpath(earlier.files[0]) == os.path.realpath(path):
            circle = " → ".join(one.name for one in [*variants[at:], earlier])
            raise refused(f"the recipes extend each other in a circle: {circle}. Remove one `extends`")
    if len(variants) > MAX_DEPTH:
        raise refused(f"more than {MAX_DEPTH} recipes extend each other. Join some")
    if not os.path.isfile(path):
        raise refused(f"there is no recipe {path}. Its path starts at this file")
    is_shown_relative = bool(variant.files) and not os.path.isabs(variant.name)
    return Document.read(os.path.relpath(path) if is_shown_relative else path)


def _merged(under: dict[Any, Any], over: dict[Any, Any], key: Key, base: Document, inherited: list[Key]) -> Any:
    """Two mappings as one, in the order of the base's keys. It lists the keys that are `inherited` whole."""
    merged = under | over
    for name, value in under.items():
        inner = (*key, str(name))
        if name not in over:
            inherited.append(inner)
        elif isinstance(value, dict) and isinstance(over[name], dict) and _can_merge(value, over[name], inner, base):
            merged[name] = _merged(value, over[name], inner, base, inherited)
    return merged


def _can_merge(under: dict[Any, Any], over: dict[Any, Any], key: Key, base: Document) -> bool:
    if key[-1] == "tokenizer" and key not in (("fields", "tokenizer"), ("annotate", "tokenizer")):
        return False
    if not isinstance(kind := over.get("kind"), str):  # a field may have that name
        return True
    return kind == (under["kind"] if "kind" in under else next(_usual_kind(key, base), kind))


def _usual_kind(key: Key, base: Document) -> Iterator[str]:
    """The `kind` that the base has at a key where it gives none."""
    if key == ("layout",):
        keys = {name: value for name, value in base.values.items() if name == "fields"}
        with suppress(ValidationError):
            yield Recipe.model_validate({"output": ".", "sources": ".", **keys}).layout.kind
    elif key[0] == "fields" and len(key) == 2:
        yield "text"
