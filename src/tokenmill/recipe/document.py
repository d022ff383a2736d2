"""A recipe's YAML as plain values that remember their lines, with `--set` applied."""

import os
import re
from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from tokenmill.core.errors import InputError
from tokenmill.core.settings import Spelt, SpeltInteger
from tokenmill.core.storage.urls import redact

MAX_BYTES = 1 << 20
MAX_VALUES = 100_000
MAX_DEPTH = 32

Key = tuple[str, ...]

_ASSIGNMENT = re.compile(r"(?P<tick>`?)(?P<key>[^=:`]*)(=|(?P<colon>:\s))(?P<value>.*)(?P=tick)", re.DOTALL)

_BARE_WORDS = {"sources": "path", "process": "kind"}
"""The lists whose items may be one word, and the key that the word stands for."""


class _Loader(yaml.SafeLoader):
    """YAML 1.2's scalars, in which the labels `no`, `007` and `12:30` are text."""

    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """PyYAML lets Python's own errors through where a scalar does not fit its tag."""
        try:
            value = super().construct_object(node, deep)
            if isinstance(value, str):
                value.encode()  # an escape can spell half of a surrogate pair
        except (ValueError, LookupError, AttributeError):
            problem = f"this cannot be read as {node.tag.rpartition(':')[2]}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None
        if type(value) in (int, float) and str(value) != node.value:
            with suppress(ValueError):  # a tag can ask for a spelling that Python lacks
                return Spelt(node.value) if isinstance(value, float) else SpeltInteger(node.value)
        return value


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), None)


@dataclass
class Document:
    """A recipe's keys before they are checked. `origins` says where each was set, for messages.

    Relative paths start at its `folder`, or under a key that is in `folders`, there. `files` has its own path, if it is
    a file, and then those of the recipes that it extends.
    """

    name: str
    folder: str
    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[Key, str] = field(default_factory=dict)
    folders: dict[Key, str] = field(default_factory=dict)
    files: tuple[str, ...] = ()

    @classmethod
    def read(cls, path: str) -> "Document":
        try:
            with Path(path).open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise InputError(f"{path}: cannot read this recipe: {error.strerror}. Check the path.") from None
        if len(data) > MAX_BYTES:
            raise InputError(f"{path}: a recipe may hold at most {MAX_BYTES >> 20} MiB. Name files with a glob.")
        values, lines = _parse(data, path)
        if not isinstance(values, dict):
            raise InputError(f"{path}:1: a recipe is a mapping of keys. Start with `output:` and `sources:`.")
        origins, whole_path = {key: f"{path}:{line}" for key, line in lines.items()}, os.path.abspath(path)
        return cls(path, os.path.dirname(whole_path), values, origins, files=(whole_path,))

    @classmethod
    def of(cls, keys: Mapping[str, Any]) -> "Document":
        """A copy of keys that a program gives. Paths become text, and tuples lists."""
        return cls("arguments", os.getcwd(), _plain(keys))

    def origin(self, key: Key) -> str:
        """Where a key was set, or else its nearest parent."""
        return _nearest(self.origins, key, self.name)

    def folder_of(self, key: Key) -> str:
        """Where a relative path under this key starts: at the file that holds it."""
        return _nearest(self.folders, key, self.folder)

    def error(self, key: Key, message: str) -> InputError:
        return InputError(redact(f"{self.origin(key)}: {'.'.join(key)}: {message.rstrip('.')}.".replace("?.", "?")))

    def inherit(self, key: Key, base: "Document") -> None:
        """Note that a key, with all below it, is as another document has it."""
        self.origins |= {key: base.origin(key)} | _below(base.origins, key)
        if key[0] in _BARE_WORDS and len(key) > 1:  # the one item that stands for a list
            key = (key[0], "0", *key[1:])
        self.folders |= {key: base.folder_of(key)} | _below(base.folders, key)

    def override(self, assignment: str, source_keys: Container[str] = ()) -> None:
        """Apply `key.path=value`. The value is YAML; a number in the path is a position in a list.

        It may be written as our messages write it: `key.path: value`, and one of the `source_keys` alone where there
        is just one source.
        """
        parts = _ASSIGNMENT.fullmatch(assignment)
        origin = f"{'override' if parts and parts['colon'] else '--set'} {redact(assignment)}"
        key = tuple(parts["key"].strip().split(".")) if parts else ()
        if not parts or not all(key):
            raise InputError(f"{origin}: not of the form key.path=value, such as layout.length=2048.")
        text = parts["value"]
        if key[0] in source_keys and len(long_form(self.values.get("sources"), "path")) == 1:
            key = ("sources", "0", *key)
        parent: Any = self.values
        if key[0] in _BARE_WORDS and len(key) > 1:
            self.values[key[0]] = long_form(self.values.get(key[0]), _BARE_WORDS[key[0]])
        for depth, name in enumerate(key):
            slot: Any = name
            if isinstance(parent, list):
                if not name.isdecimal() or int(name) > len(parent):
                    raise InputError(f"{origin}: {'.'.join(key[:depth])} is a list of {len(parent)}, counted from 0.")
                slot = int(name)
                parent.extend([None] * (slot == len(parent)))
            if depth == len(key) - 1:
                parent[slot] = _parse(text, origin)[0]
                break
            child = parent[slot] if isinstance(parent, list) else parent.get(slot)
            if not isinstance(child, dict | list | None):
                raise InputError(f"{origin}: {'.'.join(key[: depth + 1])} is one value, with no keys. Set all of it.")
            # A copy, so that other aliases of the same value stay as they were.
            parent[slot] = parent = child.copy() if child is not None else {}
            self.origins.setdefault(key[: depth + 1], origin)
        for places, place in ((self.origins, origin), (self.folders, self.folder)):
            for other in _below(places, key):
                del places[other]
            places[key] = place


def _nearest(places: Mapping[Key, str], key: Key, default: str) -> str:
    return next((places[key[:n]] for n in range(len(key), 0, -1) if key[:n] in places), default)


def _below(places: Mapping[Key, str], key: Key) -> dict[Key, str]:
    return {other: place for other, place in places.items() if other[: len(key)] == key}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def long_form(items: object, word_key: str) -> list[Any]:
    """One item may stand for a list, and a word for its item. `--set` needs the keys spelt out."""
    listed = items if isinstance(items, list) else [] if items is None else [items]
    return [{word_key: item} if isinstance(item, str) else item for item in listed]


def _parse(text: str | bytes, name: str) -> tuple[Any, dict[Key, int]]:
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None, {}
        lines = _lines(root, name)
        return loader.construct_document(root), lines
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark and isinstance(text, bytes) else ""
        problem = redact(str(error.problem))
        raise InputError(f"{name}{line}: not valid YAML: {problem}. Fix it, or quote the value.") from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"{name}: not readable as text: {error.reason}. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{name}: nested more than {MAX_DEPTH} deep. Flatten it.") from None


def _lines(root: yaml.Node, name: str) -> dict[Key, int]:
    """Each key's line. The walk follows aliases, so it also enforces the limits before anything is expanded."""
    lines: dict[Key, int] = {}
    todo: list[tuple[Key, yaml.Node]] = [((), root)]
    for key, node in todo:
        if len(todo) > MAX_VALUES or len(key) > MAX_DEPTH:
            raise InputError(
                f"{name}:{node.start_mark.line + 1}: with its aliases expanded, a recipe may hold "
                f"{MAX_VALUES:,} values, nested {MAX_DEPTH} deep. Make it smaller."
            )
        children: list[tuple[str, yaml.Node, yaml.Node]] = []
        if isinstance(node, yaml.MappingNode):
            children = [
                (str(at.value) if isinstance(at, yaml.ScalarNode) else "?", at, value) for at, value in node.value
            ]
            todo += [((*key, "?"), at) for at, _ in node.value if not isinstance(at, yaml.ScalarNode)]
        elif isinstance(node, yaml.SequenceNode):
            children = [(str(index), item, item) for index, item in enumerate(node.value)]
        for step, at, value in children:
            if (child := (*key, step)) in lines:
                raise InputError(f"{name}:{at.start_mark.line + 1}: {step} is also on line {lines[child]}. Keep one.")
            lines[child] = at.start_mark.line + 1
            todo.append((child, value))
    return lines
