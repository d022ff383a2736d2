"""Publishing: one atomic act makes a whole release the current one.

On a local disk that act is swapping the link `current`, through which `manifest.json` points. In object storage it is
replacing `manifest.json`.
"""

import os
import shutil
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tokenmill.errors import DamagedError
from tokenmill.manifest import NAME, RELEASES, DamagedManifestError, Manifest, find_manifest
from tokenmill.release_folders import CURRENT, PUBLISHED, readable_names, tracing_names
from tokenmill.releases.announcement import Announcement
from tokenmill.releases.listing import Published
from tokenmill.releases.output import locked, read_marks, write_marks
from tokenmill.storage.folder import PARTIAL, Folder, LocalFolder
from tokenmill.storage.store import Store


def publish(manifest: Manifest, steps: Sequence[str], store: Store, announcement: Announcement) -> None:
    """The announcement is kept only if this changes which release is current."""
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
        durable = [*files, f"{folder}/{NAME}", f"{folder}/{PUBLISHED}"]
        if (_current_release(output) or announcement.replaces) != manifest.release:
            announcement.save(output)
            durable.append(announcement.path)
        if isinstance(output, LocalFolder):
            _link_files(manifest, Path(output.url), Path(output.locate(folder)))
        output.write(f"{folder}/{NAME}", content)
        if isinstance(output, LocalFolder):
            _flush(list(map(output.locate, durable)))
            _swap(Path(output.url), folder)
        else:
            output.write(NAME, content)
        if marks := read_marks(output):
            write_marks(output, [path for path in marks if path in files and not store.intact(files[path])])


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
    for name, file in (*readable_names(manifest), *tracing_names(manifest)):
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
