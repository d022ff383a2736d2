"""Exporting a release to a folder that appears whole or not at all."""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from tokenmill.core.errors import InputError
from tokenmill.core.storage.urls import is_url, redact, without_file_scheme
from tokenmill.loaders.shards import Shards
from tokenmill.releases.exports.base import Export
from tokenmill.releases.output import OWN_ENTRIES
from tokenmill.shards.release_folders import Located, is_release_folder

VERSION = 1
NAME = "export.json"


def export_release(
    release: Located, format: str, to: str, *, force: bool = False, recipe: dict[str, Any] | None = None
) -> Export:
    """`format` names a module of this package. The folder also gets the tokenizers, and a file that says what it is.

    A dataset card shows the `recipe`, or else the manifest's, which has every default too.
    """
    folder, manifest, _ = release
    target = _usable_target(release, to)
    splits = {name: Shards(folder, manifest, name) for name, split in manifest.splits.items() if split.tokens}
    with _appearing(target) as partial:
        export = Export(manifest, splits, partial, target, force)
        export.recipe = recipe or manifest.recipe
        export.notes += [
            f"The split {name} is empty, so it has no file." for name in manifest.splits if name not in splits
        ]
        import_module(f"{__package__}.{format}").write(export)
        reader = Shards(folder, manifest, next(iter(manifest.splits)))
        for name, tokenizer in manifest.tokenizers.items():
            (partial / name).mkdir()
            for suffix, file in tokenizer.files.items():
                (partial / name / suffix).write_bytes(reader.checked(file))
        described = {"version": VERSION, "format": format, "release": manifest.release, "notes": export.notes}
        (partial / NAME).write_text(json.dumps(described, indent=1) + "\n")
    return export


def _usable_target(release: Located, to: str) -> Path:
    if is_url(to := without_file_scheme(to)):
        raise InputError(f"{redact(to)}: only on a disk can a folder appear whole. Export to one, and upload that.")
    target, dataset = Path(to).expanduser().resolve(), Path(release.folder.url).resolve()
    owned = [dataset] if is_release_folder(release.folder) else [dataset / entry for entry in OWN_ENTRIES]
    if any(map(target.is_relative_to, owned)):
        raise InputError(f"{to}: this is among the dataset's own files. Choose a folder outside them.")
    if blocker := next((path for path in (target, *target.parents) if path.is_file()), None):
        raise InputError(f"{blocker}: this is a file, and --to needs a folder. Choose another.")
    if target.exists() and any(target.iterdir()):
        raise InputError(f"{to}: this folder is not empty, and an export replaces nothing. Choose a new one.")
    if target.is_mount() or target == Path.cwd():
        raise InputError(f"{to}: an export takes its folder's place, which it cannot here. Give a new folder in it.")
    return target


@contextmanager
def _appearing(target: Path) -> Iterator[Path]:
    """A hidden folder beside the target, renamed at the end. The next export clears what a killed one has left."""
    partial = target.with_name(f".{target.name}.partial")
    partial.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(partial, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise InputError(f"{target}: another export is writing this folder. Wait for it, or choose another.") from None
    except OSError:
        pass  # some network disks cannot lock a folder
    try:
        for left in partial.iterdir():
            shutil.rmtree(left) if left.is_dir() else left.unlink()
        yield partial
        partial.rename(target)
    except BaseException:
        shutil.rmtree(partial, ignore_errors=True)
        raise
    finally:
        os.close(descriptor)
