"""A release's own folder: its files under the names that people and globs use.

On a local disk, `releases/<release>/` has a hard link to every file of the release, and `current` points to one such
folder. Either can be given wherever an output can, and so can a copy of one, which is a dataset by itself.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple, cast

from pydantic import BaseModel

from tokenmill.core.errors import InputError
from tokenmill.core.storage.folder import File, Folder, LocalFolder
from tokenmill.shards import formats
from tokenmill.shards.formats.documents import DOCUMENTS
from tokenmill.shards.index import IndexedShards, Shard
from tokenmill.shards.manifest import NAME, RELEASES, Manifest, Pin, read_manifest

CURRENT = "current"
PUBLISHED = "published.json"
DROPPED, DROPPED_PIECES = "dropped.jsonl", "dropped-*.jsonl"
INPUTS = "inputs.json"


def readable_names(manifest: Manifest) -> Iterator[tuple[str, File]]:
    """The files that every release's folder has."""
    yield from _of_shards(manifest, lambda role: "/" in role)
    yield from _own_names(manifest)


def tracing_names(manifest: Manifest) -> Iterator[tuple[str, File]]:
    """The rest of what a reader needs. The folders of releases that older versions published lack them."""
    yield from _of_shards(manifest, lambda role: "/" not in role)
    yield INPUTS, manifest.inputs


def links(manifest: Manifest) -> Iterator[tuple[str, str]]:
    """All those names, each with the path that it stands for in an output. It is much quicker."""
    for name, split in manifest.splits.items():
        first = 0
        for table in split.tables():
            patterns = [_name_pattern(name, role) for role in table.roles]
            stems = [_stem(first + number, len(split.shards)) for number in range(len(table))]
            first += len(table)
            names = (pattern.format(stem) for stem in stems for pattern in patterns)
            yield from zip(names, (path for path, _ in table.paths()), strict=True)
    yield from ((name, file.path) for name, file in (*_own_names(manifest), (INPUTS, manifest.inputs)))


def _of_shards(manifest: Manifest, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, File]]:
    for name, split in manifest.splits.items():
        for number, shard in enumerate(split.shards):
            yield from (item for role, item in _of_shard(name, len(split.shards), number, shard) if is_wanted(role))


def _of_shard(split: str, shards: int, number: int, shard: Shard) -> Iterator[tuple[str, tuple[str, File]]]:
    for role, file in shard.files_by_role().items():
        yield role, (_name_pattern(split, role).format(_stem(number, shards)), file)


def _name_pattern(split: str, role: str) -> str:
    format, _, suffix = role.rpartition("/")
    if format == DOCUMENTS:
        return f"{DOCUMENTS}/{split}/{{}}.{suffix}"
    is_main = format and formats.is_main(cast(formats.FormatName, format), suffix)
    return f"{split}/{{}}.{suffix}" if is_main else f"index/{split}/{{}}.{suffix}"


def _own_names(manifest: Manifest) -> Iterator[tuple[str, File]]:
    for name, split in manifest.splits.items():
        for number, page in enumerate(split.index.pages if split.index else ()):
            assert page.file is not None
            yield f"index/{name}/{number:05}.index", page.file
    for name, tokenizer in manifest.tokenizers.items():
        for suffix, file in tokenizer.files.items():
            yield f"{name}/{suffix}", file
    yield from ((f"{name}.pin", file) for name, file in manifest.split_pins.items())
    if manifest.dropped:
        yield DROPPED, manifest.dropped
    for number, file in enumerate(manifest.dropped_pieces):
        yield DROPPED_PIECES.replace("*", _stem(number, len(manifest.dropped_pieces))), file


def _stem(number: int, shards: int) -> str:
    return f"{number:0{max(5, len(str(shards)))}}"


def dropped_path(output: Folder, manifest: Manifest) -> str | None:
    """Where to send a person for the list of dropped records. It is a pattern if that is in pieces."""
    if not (files := manifest.dropped_files):
        return None
    if isinstance(output, LocalFolder):
        return f"{output}/{RELEASES}/{manifest.release}/{DROPPED if manifest.dropped else DROPPED_PIECES}"
    return f"{output}/{files[0].path}" if len(files) == 1 else f"dropped_pieces in {output}/{NAME}"


class Located(NamedTuple):
    """A release, and the folder at which its manifest's paths start: its output, unless the release `is_copy`."""

    folder: Folder
    manifest: Manifest
    is_copy: bool = False


def is_release_folder(folder: Folder) -> bool:
    return folder.size(PUBLISHED) is not None and folder.size(NAME) is not None


def locate(path: str, release: str | None = None) -> Located:
    """The release that a path or URL stands for. `release` chooses among those of its output."""
    folder = Folder.at(path)
    if not is_release_folder(folder):
        if not isinstance(folder, LocalFolder) and folder.url.endswith(f"/{CURRENT}") and folder.size(NAME) is None:
            folder = _parent(folder)  # object storage has no links
        return Located(folder, read_manifest(folder, release))
    manifest = read_manifest(folder)
    real = Folder.at(os.path.realpath(folder.url)) if isinstance(folder, LocalFolder) else folder
    for output in (_parent(real), _parent(_parent(real))):
        if output.size(f"{RELEASES}/{manifest.release}/{NAME}") and output.size(manifest.inputs.path):
            return Located(output, read_manifest(output, release) if release else manifest.in_folder(output))
    if release not in (None, manifest.release):
        raise InputError(
            f"{folder}: this is a copy of release {manifest.release} alone. Give the output that has {release}."
        )
    return Located(folder, _in_copy(manifest, folder), is_copy=True)


def _parent(folder: Folder) -> Folder:
    parent = folder.url.rpartition("/")[0]
    return folder if parent.endswith("/") else Folder.at(parent or "/")


def _in_copy(manifest: Manifest, folder: Folder) -> Manifest:
    """The manifest as it fits a copy of the release's folder. That has no pins: only an output's builds need them."""
    paths = {file.path: name for name, file in (*_own_names(manifest), (INPUTS, manifest.inputs))}
    splits = {}
    for name, split in manifest.splits.items():
        move = partial(_moved_shard, name, len(split.shards))
        shards: Sequence[Shard]
        if index := _moved(split.index, paths):
            shards = IndexedShards(index, folder, move)
        else:
            shards = tuple(starmap(move, enumerate(split.shards)))
        splits[name] = split.model_copy(update={"shards": shards, "index": index})
    moved: Manifest = _moved(manifest.model_copy(update={"splits": {}}), paths)
    return moved.model_copy(update={"splits": splits})


def _moved_shard(split: str, shards: int, number: int, shard: Shard) -> Shard:
    moved: Shard = _moved(shard, {file.path: name for _, (name, file) in _of_shard(split, shards, number, shard)})
    return moved


def _moved(value: Any, paths: Mapping[str, str]) -> Any:
    if isinstance(value, File):
        return value.model_copy(update={"path": paths[value.path]})
    if isinstance(value, BaseModel):
        keys = {key: None if isinstance(item, Pin) else _moved(item, paths) for key, item in value}
        return value.model_copy(update=keys)
    if isinstance(value, dict):
        return {key: _moved(item, paths) for key, item in value.items()}
    return tuple(_moved(item, paths) for item in value) if isinstance(value, tuple) else value
