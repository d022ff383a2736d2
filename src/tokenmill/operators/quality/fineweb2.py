"""FineWeb-2's settings (Penedo et al. 2025): a file for each language, and those that its pipeline has for all."""

from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import yaml

from tokenmill.core.errors import InputError
from tokenmill.sources import find_files
from tokenmill.sources.fetching import opened
from tokenmill.sources.settings import Source

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_THEIR_NAMES = {"stop_words": "stopwords"}
_LARGEST_FILE = 1 << 20


class Published(NamedTuple):
    """What FineWeb-2 sets in one rule set: the keys that are `in_files`, and the `fixed` ones."""

    in_files: tuple[str, ...]
    fixed: Mapping[str, Any]


def read_folder(folder: str, base: str, published: Published) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """For each file: its name, the code of its language, and the rule set's keys."""
    source = Source(path=f"{folder.rstrip('/')}/*.y*ml", format="lines")
    for file in find_files(source, base, exclude=(), workers=1).files:
        try:
            with opened(file) as stream:
                found = yaml.load(stream.read(_LARGEST_FILE), _LOADER) if file.size <= _LARGEST_FILE else None
        except (yaml.YAMLError, ValueError):
            found = None
        names = {key: _THEIR_NAMES.get(key, key) for key in published.in_files}
        if not isinstance(found, dict):
            raise InputError(f"{file.name} is not one of FineWeb-2's files: it is no mapping in YAML")
        if missing := [name for name in names.values() if name not in found]:
            raise InputError(f"{file.name} is not one of FineWeb-2's files: it has no {missing[0]}")
        keys = {key: _ours(found[name]) for key, name in names.items()}
        yield file.name, PurePosixPath(file.name).stem, {**published.fixed, **keys}


def _ours(value: object) -> object:
    """In these files, as in datatrove's Gopher rules, 0 turns a rule off."""
    return None if value == 0 else value
