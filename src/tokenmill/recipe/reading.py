"""From a file and overrides to a checked recipe, or to one message that names the line."""

import os
import re
import types
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher, get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel, Tag, ValidationError

from tokenmill.core.display import dataset_name, shorten
from tokenmill.core.errors import InputError, nearest
from tokenmill.core.settings import Conflict
from tokenmill.core.storage.urls import is_url, redact, resolve
from tokenmill.recipe.document import Document, Key
from tokenmill.recipe.extending import Base, extend
from tokenmill.recipe.model import Recipe
from tokenmill.recipe.own_fields import InvalidOwnFields
from tokenmill.sources.settings import Source

_OF_EXTENDS = re.compile(r"`?\s*extends\s*[=:]")
_AS_NEAR = 0.05
"""A key is a guess too if it is only so much less like an unknown one than the nearest is."""


@dataclass(frozen=True)
class RecipeFile:
    """A recipe, with where its keys were written, and the `bases` that it is a variant of, the nearest first."""

    recipe: Recipe
    document: Document
    bases: tuple[Base, ...] = ()
    source: int | None = None
    """The source whose own `fields` the recipe has in place, if any."""

    @property
    def output(self) -> str:
        return resolve(self.recipe.output, self.document.folder)

    @property
    def base_outputs(self) -> tuple[str, ...]:
        return tuple(base.output for base in self.bases)

    def error(self, key: str, message: str) -> InputError:
        return self.document.error(self._key_as_written(key), message)

    def base_of(self, key: str) -> str:
        """The folder at which a relative path under this key starts."""
        return self.document.folder_of(self._key_as_written(key))

    def of_source(self, number: int) -> "RecipeFile":
        return replace(self, recipe=self.recipe.of_source(number), source=number)

    def _key_as_written(self, key: str) -> Key:
        """A key of `fields` may be the source's own."""
        steps = tuple(key.split("."))
        if self.source is not None and steps[0] == "fields" and len(steps) > 1:
            own = self.recipe.sources[self.source].fields.get(steps[1])
            if own is not None and (len(steps) == 2 or steps[2] in own):
                return ("sources", str(self.source), *steps)
        return steps


def read_recipe(recipe: str | Mapping[str, Any], overrides: Sequence[str] = ()) -> RecipeFile:
    """A file's path, or the keys themselves, whose relative paths start at the working folder."""
    document = Document.read(recipe) if isinstance(recipe, str) else Document.of(recipe)
    for assignment in filter(_OF_EXTENDS.match, overrides):
        document.override(assignment)
    bases = extend(document)
    bases = [*Base.of(document, is_own=True), *bases]
    for assignment in overrides:
        document.override(assignment, source_keys=Source.model_fields.keys() - Recipe.model_fields.keys())
    try:
        origin = RecipeFile(Recipe.model_validate(document.values), document)
    except ValidationError as error:
        raise document.error(*_explain(error)) from None
    others = (base for base in bases if _real(base.output) != _real(origin.output))
    return replace(origin, bases=tuple(others))


def _real(output: str) -> str:
    return output.rstrip("/") if is_url(output) else os.path.realpath(output)


def dataset_name_in(recipe: str | Mapping[str, Any], overrides: Sequence[str] = (), **_: object) -> str:
    """The name of the dataset that a flow's parameters ask for. A recipe that is refused stands for its own."""
    try:
        return dataset_name(read_recipe(recipe, overrides).output)
    except InputError:
        return Path(recipe).stem if isinstance(recipe, str) else dataset_name(recipe.get("output", ""))


def _explain(error: ValidationError) -> tuple[Key, str]:
    # A mistyped key also shows as a missing one; the typo is the better message.
    details = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
    key, siblings, expected = _follow(details["loc"])
    context = details.get("ctx", {})
    match details["type"]:
        case "extra_forbidden":
            return key, f"unknown key. {_suggest_key(key, siblings)}"
        case "missing":
            return key, "this key is required. Add it"
        case "union_tag_invalid":
            problem = f"there is no kind {context['tag']!r}" if context["tag"] else "this key is required"
            return (*key, "kind"), f"{problem}. {_suggest(context['tag'], list(_tagged(expected)))}"
        case "union_tag_not_found":
            return key, f"needs keys, such as {{kind: {next(iter(_tagged(expected)))}}}"
        case "value_error" if isinstance(context["error"], Conflict):
            return tuple(context["error"].key.split(".")), str(context["error"])
        case "value_error" if isinstance(context["error"], InvalidOwnFields):
            key, message = _explain(context["error"].cause)
            return ("sources", str(context["error"].source), *key), message
        case "value_error":
            return key, str(context["error"])
        case "string_pattern_mismatch":
            return key, "a name may hold only letters, digits, _ and -"
    return key, f"{details['msg'].removeprefix('Input ')}, but is {shorten(redact(repr(details['input'])), 80)}"


def _suggest(word: str, choices: Sequence[str]) -> str:
    guess = nearest(word, choices)
    return f"Did you mean {guess}?" if guess else f"Choose from {', '.join(choices)}"


def _suggest_key(key: Key, siblings: Sequence[str]) -> str:
    """The nearest of the keys that may stand here. A key that belongs in just one other place may be astray."""
    *place, word = key
    if longer := [sibling for sibling in siblings if word in sibling.split("_")]:
        return f"Did you mean {' or '.join(longer)}?"
    best = nearest(word, siblings)
    near = (
        get_close_matches(word, siblings, cutoff=SequenceMatcher(None, best, word).ratio() - _AS_NEAR) if best else []
    )
    advice = f"Did you mean {' or '.join(near)}?" if near else f"Choose from {', '.join(siblings)}"
    homes = {home for home, key in _every_key(Recipe, "") if key == word}
    if len(homes) != 1 or fnmatchcase(".".join(place), *homes):  # or it is a key of another `kind`
        return advice
    return f"It is a key of {homes.pop() or 'the recipe itself'}. {advice}"


def _every_key(annotation: Any, path: str) -> Iterator[tuple[str, str]]:
    """Each key below a type, after where it stands, such as `sources.*`."""
    for member in _members(annotation):
        model = get_args(member)[0] if get_origin(member) is Annotated else member
        if isinstance(model, type) and issubclass(model, BaseModel):
            for name, field in model.model_fields.items():
                yield path, field.alias or name
                yield from _every_key(field.annotation, f"{path}.{name}".lstrip("."))
        elif get_origin(model) in (dict, tuple):
            yield from _every_key(get_args(model)[get_origin(model) is dict], f"{path}.*")


def _members(annotation: Any) -> list[Any]:
    """The alternatives of a type, other than None. A tagged one stays wrapped."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated and not any(isinstance(extra, Tag) for extra in arguments):
        return _members(arguments[0])
    if origin in (Union, types.UnionType):
        return [member for argument in arguments for member in _members(argument)]
    return [] if annotation is type(None) else [annotation]


def _tagged(annotation: Any) -> dict[str, Any]:
    tagged = [get_args(member) for member in _members(annotation) if get_origin(member) is Annotated]
    return {tag.tag: model for model, *_, tag in tagged}


def _follow(location: tuple[str | int, ...]) -> tuple[Key, list[str], Any]:
    """pydantic's location as the user's key, the keys valid beside it, and its type. Unions' own steps are left out."""
    key: list[str] = []
    siblings: list[str] = []
    choosing: list[str] = []  # keys that stand for their kind, as a tokenizer's `pretrained` does
    annotation: Any = Recipe
    for step in location:
        members = _members(annotation)
        if step in (tagged := _tagged(annotation)):
            annotation = tagged[str(step)]
            choosing = [tag for tag, model in tagged.items() if tag in getattr(model, "model_fields", ())]
        elif len(members) != 1 or step == "[key]":
            break
        elif isinstance(model := members[0], type) and issubclass(model, BaseModel):
            key.append(str(step))
            known = {field.alias or name: field for name, field in model.model_fields.items()}
            meant = nearest(str(step), [name for name in choosing if name != step and name not in known])
            siblings, choosing = [*known, *filter(None, [meant])], []
            annotation = known[str(step)].annotation if step in known else None
        else:
            key.append(str(step))
            annotation = get_args(model)[get_origin(model) is dict] if get_args(model) else None
    return tuple(key), siblings, annotation
