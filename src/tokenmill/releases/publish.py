"""Publishing: one atomic act makes a whole release the current one.

On a local disk that act is swapping the link `current`, through which `manifest.json` points. In object storage it is
replacing `manifest.json`.
"""

import os
import shutil
import time
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from tokenmill.core.errors import DamagedError, MissingError
from tokenmill.core.storage.arrays import Buffer
from tokenmill.core.storage.folder import PARTIAL, Folder, LocalFolder
from tokenmill.core.storage.store import SHARDS, Store
from tokenmill.releases.announcement import Announcement
from tokenmill.releases.listing import Published
from tokenmill.releases.output import locked, read_marks, write_marks
from tokenmill.shards.manifest import NAME, RELEASES, DamagedManifestError, Manifest, find_manifest
from tokenmill.shards.release_folders import CURRENT, PUBLISHED, links

_MOST_FLUSHED_APART = 5000


def publish(manifest: Manifest, steps: Sequence[str], store: Store, announcement: Announcement) -> None:
    """The announcement is kept only if this changes which release is current."""
    output, folder = store.output, f"{RELEASES}/{manifest.release}"
    content = [manifest.model_dump_json(indent=1).encode()]
    with locked(output):
        if lost := next(output.missing(SHARDS, manifest.every_path()), None):
            raise MissingError(f"{output}/{lost} went missing during the build.")
        output.write(
            f"{folder}/{PUBLISHED}", [Published(time=time.time(), steps=tuple(steps)).model_dump_json().encode()]
        )
        durable = [f"{folder}/{NAME}", f"{folder}/{PUBLISHED}"]
        if (_current_release(output) or announcement.replaces) != manifest.release:
            announcement.save(output)
            durable.append(announcement.path)
        make_current(output, manifest, content, durable)
        if marks := read_marks(output):
            marked = {file for file in manifest.every_file() if file.path in marks}
            write_marks(output, [file.path for file in marked if not store.intact(file)])


def is_whole(manifest: Manifest, output: Folder) -> bool:
    """Whether all of a release's files are there, at their sizes."""
    try:
        return next(output.missing(SHARDS, manifest.every_path()), None) is None
    except DamagedError:  # in its index
        return False


def make_current(output: Folder, manifest: Manifest, content: Sequence[Buffer], durable: Sequence[str]) -> None:
    """Call it under the lock. `content` is the manifest's file, and the `durable` paths go to the disk first."""
    folder = f"{RELEASES}/{manifest.release}"
    if isinstance(output, LocalFolder):
        _link_files(manifest, Path(output.url), Path(output.locate(folder)))
    output.write(f"{folder}/{NAME}", content)
    if isinstance(output, LocalFolder):
        flush(map(output.locate, chain(durable, (path for path, _ in manifest.every_path()))))
        _swap(Path(output.url), folder)
    else:
        output.write(NAME, content)


def _current_release(output: Folder) -> str | None:
    """Another run may have published since this one began."""
    if isinstance(output, LocalFolder) and os.path.islink(link := output.locate(CURRENT)):
        return os.path.basename(os.readlink(link))
    with suppress(DamagedManifestError):
        if current := find_manifest(output):
            return current.release
    return None


def _link_files(manifest: Manifest, root: Path, folder: Path) -> None:
    """Hard links, so that a copy of `current/` is a dataset."""
    was_there = (folder / NAME).exists()
    for name, path in links(manifest):
        source, link = f"{root}/{path}", f"{folder}/{name}"
        with suppress(OSError):
            if not was_there:
                os.link(source, link)
                continue
        _link_with_care(source, link, root)


def _link_with_care(source: str, link: str, root: Path) -> None:
    """The link may be there already, or lack its folder, or be on a file system that has only symbolic links."""
    with suppress(FileNotFoundError):
        if os.path.samefile(source, link):
            return
    os.makedirs(os.path.dirname(link), exist_ok=True)
    partial = root / RELEASES / f"{PARTIAL}{uuid.uuid4().hex}"
    try:
        partial.hardlink_to(source)
    except OSError:
        partial.symlink_to(os.path.relpath(source, os.path.dirname(link)))
    partial.replace(link)


def flush(files: Iterable[str]) -> None:
    """A release must survive a power cut once it is current. The store need not: its files are checked when read."""
    if len(paths := list(islice(files, _MOST_FLUSHED_APART))) == _MOST_FLUSHED_APART:
        os.sync()
        return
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
