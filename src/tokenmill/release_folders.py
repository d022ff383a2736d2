"""A release's own folder: its files under the names that people and globs use.

On a local disk, `releases/<release>/` has a hard link to every file of the release, and `current` points to one such
folder. Either can be given wherever an output can, and so can a copy of one, which is a dataset by itself.
"""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel

from tokenmill import formats
from tokenmill.errors import InputError
from tokenmill.manifest import NAME, RELEASES, Manifest, Pin, read_manifest
from tokenmill.storage.folder import File, Folder, LocalFolder

CURRENT = "current"
PUBLISHED = "published.json"
DROPPED = "dropped.jsonl"


def readable_names(manifest: Manifest) -> Iterator[tuple[str, File]]:
    """The files that every release's folder has."""
    for name, split in manifest.splits.items():
        for number, shard in enumerate(split.shards):
            for format, files in shard.files.items():
                for suffix, file in files.items():
                    folder = name if formats.is_main(format, suffix) else f"index/{name}"
                    yield f"{folder}/{_stem(number, len(split.shards))}.{suffix}", file
    for name, tokenizer in manifest.tokenizers.items():
        for suffix, file in tokenizer.files.items():
            yield f"{name}/{suffix}", file
    if manifest.dropped:
        yield DROPPED, manifest.dropped


def tracing_names(manifest: Manifest) -> Iterator[tuple[str, File]]:
    """The rest of what a reader needs. The folders of releases that older versions published lack them."""
    for name, split in manifest.splits.items():
        for number, shard in enumerate(split.shards):
            for suffix, file in {"plan": shard.plan, "origins": shard.origins, "order": shard.order}.items():
                if file:
                    yield f"index/{name}/{_stem(number, len(split.shards))}.{suffix}", file
    yield "inputs.json", manifest.inputs


def _stem(number: int, shards: int) -> str:
    return f"{number:0{max(5, len(str(shards)))}}"


def readable_path(output: Folder, release: str, name: str, file: File) -> str:
    """Where to send a person for one of a release's files."""
    return f"{output}/{RELEASES}/{release}/{name}" if isinstance(output, LocalFolder) else f"{output}/{file.path}"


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
            return Located(output, read_manifest(output, release) if release else manifest)
    if release not in (None, manifest.release):
        raise InputError(
            f"{folder}: this is a copy of release {manifest.release} alone. Give the output that has {release}."
        )
    return Located(folder, _with_readable_paths(manifest), is_copy=True)


def _parent(folder: Folder) -> Folder:
    parent = folder.url.rpartition("/")[0]
    return folder if parent.endswith("/") else Folder.at(parent or "/")


def _with_readable_paths(manifest: Manifest) -> Manifest:
    """The manifest as it fits a copy of the release's folder. That has no pins: only an output's builds need them."""
    paths = {file.path: name for name, file in (*readable_names(manifest), *tracing_names(manifest))}

    def moved(value: Any) -> Any:
        if isinstance(value, File):
            return value.model_copy(update={"path": paths[value.path]})
        if isinstance(value, BaseModel):
            return value.model_copy(update={key: None if isinstance(item, Pin) else moved(item) for key, item in value})
        if isinstance(value, dict):
            return {key: moved(item) for key, item in value.items()}
        return tuple(map(moved, value)) if isinstance(value, tuple) else value

    changed: Manifest = moved(manifest)
    return changed
