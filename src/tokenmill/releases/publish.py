"""Publishing: one atomic act makes a whole release the current one.

On a local disk that act is swapping the link `current`, through which `manifest.json` points. In object storage it is
replacing `manifest.json`.
"""

import os
import shutil
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from tokenmill import formats
from tokenmill.errors import DamagedError
from tokenmill.frozen import Frozen
from tokenmill.manifest import NAME, Manifest
from tokenmill.releases.output import CURRENT, RELEASES, locked, read_marks, write_marks
from tokenmill.storage.folder import PARTIAL, File, Folder, LocalFolder
from tokenmill.storage.store import Store

PUBLISHED = "published.json"
DROPPED = "dropped.jsonl"


class Published(Frozen):
    """When a release was last made current, and the keys of the steps that built it, which `gc` keeps."""

    version: int = 1
    time: float
    steps: tuple[str, ...]


def publish(manifest: Manifest, steps: Sequence[str], store: Store) -> None:
    output, folder = store.output, f"{RELEASES}/{manifest.release}"
    content = [manifest.model_dump_json(indent=1).encode()]
    with locked(output):
        files = {file.path: file for file in manifest.every_file()}
        for file in files.values():
            if output.size(file.path) != file.size:
                raise DamagedError(f"{output}/{file.path} went missing during the build.")
        output.write(
            f"{folder}/{PUBLISHED}", [Published(time=time.time(), steps=tuple(steps)).model_dump_json().encode()]
        )
        if isinstance(output, LocalFolder):
            _link_files(manifest, Path(output.url), Path(output.locate(folder)))
        output.write(f"{folder}/{NAME}", content)
        if isinstance(output, LocalFolder):
            _flush([*map(output.locate, [*files, f"{folder}/{NAME}"])])
            _swap(Path(output.url), folder)
        else:
            output.write(NAME, content)
        if marks := read_marks(output):
            write_marks(output, [path for path in marks if path in files and not store.intact(files[path])])


def readable_names(manifest: Manifest) -> Iterator[tuple[str, File]]:
    """A release's files under the names that people and globs use."""
    for name, split in manifest.splits.items():
        for number, shard in enumerate(split.shards):
            for format, files in shard.files.items():
                for suffix, file in files.items():
                    folder = name if formats.is_main(format, suffix) else f"index/{name}"
                    yield f"{folder}/{number:0{max(5, len(str(len(split.shards))))}}.{suffix}", file
    for name, tokenizer in manifest.tokenizers.items():
        for suffix, file in tokenizer.files.items():
            yield f"{name}/{suffix}", file
    if manifest.dropped:
        yield DROPPED, manifest.dropped


def readable_path(output: Folder, name: str, file: File) -> str:
    """Where to send a person for one of the current release's files."""
    return f"{output}/{CURRENT}/{name}" if isinstance(output, LocalFolder) else f"{output}/{file.path}"


def _link_files(manifest: Manifest, root: Path, folder: Path) -> None:
    """Hard links, so that a copy of `current/` is a copy of the shards."""
    for name, file in readable_names(manifest):
        source, link = root / file.path, folder / name
        if link.exists() and link.samefile(source):
            continue
        link.parent.mkdir(parents=True, exist_ok=True)
        partial = root / RELEASES / f"{PARTIAL}{uuid.uuid4().hex}"
        try:
            partial.hardlink_to(source)
        except OSError:  # some file systems have only symbolic links
            partial.symlink_to(os.path.relpath(source, link.parent))
        partial.replace(link)


def _flush(paths: Sequence[str]) -> None:
    """A release must survive a power cut once it is current. The store need not: its files are checked when read."""
    for path in [*paths, *{os.path.dirname(path) for path in paths}]:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _swap(root: Path, release: str) -> None:
    current = root / CURRENT
    if current.is_dir() and not current.is_symlink():
        # A copy of the dataset has turned the link into a folder. Its files are also in shards/.
        shutil.rmtree(current.rename(root / RELEASES / f"{PARTIAL}{uuid.uuid4().hex}"))
    for link, target in ((current, release), (root / NAME, f"{CURRENT}/{NAME}")):
        if not link.is_symlink() or os.readlink(link) != target:
            partial = root / RELEASES / f"{PARTIAL}{uuid.uuid4().hex}"
            partial.symlink_to(target)
            partial.replace(link)
