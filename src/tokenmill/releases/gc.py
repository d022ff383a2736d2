"""Dropping old releases, and whatever no release that stays was built from.

Only files with names of our own making are ever removed.
"""

import math
import os
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from tokenmill.core.errors import DamagedError, InputError, TokenmillError
from tokenmill.core.storage.folder import PARTIAL, Entry, Folder, LocalFolder
from tokenmill.core.storage.store import DIGESTS, OBJECTS, RECEIPTS, SHARDS, Store, object_path, receipt_path
from tokenmill.releases.leases import leases
from tokenmill.releases.listing import read_published
from tokenmill.releases.output import TRAINED, locked, refuse_release_folder
from tokenmill.releases.stores import masked_kinds, real_url, shared_by, sharing_with, store_beside, store_inside
from tokenmill.shards.manifest import (
    NAME,
    RELEASES,
    DamagedManifestError,
    Manifest,
    find_manifest,
    read_manifest,
    stored_releases,
)

OTHER = "other"
_DAY = 24 * 3600
_CLOCK_TICK = 0.02
"""By so many seconds, a file's time can lag behind the clock."""
_OURS = re.compile(rf"[0-9a-f]{{32}}(\..+)?|{re.escape(PARTIAL)}[0-9a-f]{{32}}")
_RELEASE = re.compile(r"[0-9a-f]{16}")


@dataclass(frozen=True)
class Collected:
    kept: list[str]
    removed: list[str]
    files: int
    size: int
    postponed: bool = False
    """Whether it left all alone, because a build is running in object storage."""
    store: dict[str, int] = field(default_factory=dict)
    """The bytes that stay in the store, by the stage that made them."""


def collect(output: Folder, keep: int, *, dry_run: bool = False) -> Collected:
    if keep < 1:
        raise InputError(f"--keep {keep}: the current release always stays. Give 1 or more.")
    refuse_release_folder(output)
    read_manifest(output)  # before the lock, which would leave a file in a folder that is no dataset
    with all_locked(output) as users:
        current = read_manifest(output)
        running, since = _spared_since(output, read_published(output, current.release).time, dry_run)
        if any(map(_is_building, users)):
            return Collected([current.release], [], 0, 0, postponed=True)
        entries = release_entries(output)
        published = {release: read_published(output, release) for release in entries}
        order = sorted(published, key=lambda name: (name != current.release, -published[name].time))
        whole = [name for name in order if output.size(f"{RELEASES}/{name}/{NAME}") is not None]
        # With no lock on object storage, a release may be half-way to being published.
        young = [name for name in order if not isinstance(output, LocalFolder) and published[name].time > since]
        kept = list(dict.fromkeys([current.release, *whole[:keep], *young]))
        manifests = [current, *filter(None, (find_manifest(output, name) for name in kept[1:]))]
        keys = {key for name in kept if name in published for key in published[name].steps}
        stores = own_stores(output, whole)
        garbage = list(unneeded(output, stores, manifests, keys, running, since))
        held = _held_by_stage(output, stores, {(str(at), entry.path) for at, entry in garbage})
        removed = [name for name in order if name not in kept]
        if not dry_run:
            remove(output, {name: entries[name] for name in removed}, garbage, current)
    return Collected(kept, removed, len(garbage), sum(entry.size for _, entry in garbage), store=held)


def _held_by_stage(output: Folder, stores: list[Folder], going: set[tuple[str, str]]) -> dict[str, int]:
    """The largest first. A file that two stages name counts for one of them, and one that none does as OTHER."""
    held = Counter[str]()
    for folder in {real_url(store): store for store in stores}.values():
        sizes = {entry.path: entry.size for entry in folder.walk("") if (str(folder), entry.path) not in going}
        for path in sorted(path for path in sizes if path.startswith(RECEIPTS)):
            receipt = Store(folder, output).receipt(path.rpartition("/")[2])
            if receipt and receipt.stage:
                paths = (path, *(object_path(file.digest) for file in receipt.files))
                held[receipt.stage] += sum(sizes.pop(one, 0) for one in paths)
        held[OTHER] += sum(sizes.values())
    return dict((+held).most_common())


def _users(output: Folder) -> list[Folder]:
    """An output, and those that share a store with it."""
    return [output, *sharing_with(output, own_stores(output, stored_releases(output)))]


@contextmanager
def all_locked(output: Folder) -> Iterator[list[Folder]]:
    """Lock an output and those that share a store with it. Every `gc` takes the locks in one order."""
    users = _users(output)
    with ExitStack() as locks:
        for user in sorted(users, key=real_url):
            with suppress(*(() if user is output else (PermissionError,))):  # it may be someone else's
                locks.enter_context(locked(user))
        yield users


def remove(
    output: Folder, releases: dict[str, list[Entry]], garbage: Iterable[tuple[Folder, Entry]], current: Manifest
) -> None:
    """Call it under the lock. Manifests go first, so that a release is never listed with files missing."""
    old = sorted(chain(*releases.values()), key=lambda entry: not entry.path.endswith(f"/{NAME}"))
    _delete(output, [*((output, entry) for entry in old), *garbage], current)
    for name in releases if isinstance(output, LocalFolder) else ():
        for folder, _, _ in os.walk(output.locate(f"{RELEASES}/{name}"), topdown=False):
            os.rmdir(folder)


def own_stores(output: Folder, releases: Iterable[str]) -> list[Folder]:
    """The store inside the output, the one beside it if a release was built with `pii`, and its base's."""
    manifests = filter(None, (find_manifest(output, name) for name in releases))
    with suppress(InputError):
        if any(masked_kinds(manifest.recipe) for manifest in manifests):
            return [store_inside(output), store_beside(output), *shared_by(output)]
    return [store_inside(output), *shared_by(output)]


def _is_building(output: Folder) -> bool:
    """In object storage a build cannot mark the old results that it uses, so it may need any."""
    return not isinstance(output, LocalFolder) and any(lease.held for lease in leases(output))


def _delete(output: Folder, entries: Iterable[tuple[Folder, Entry]], current: Manifest) -> None:
    """No lock keeps a build from starting in object storage meanwhile, so it looks for one every second."""
    looked, users = -math.inf, _users(output)
    for folder, entry in entries:
        if not isinstance(output, LocalFolder) and time.monotonic() - looked > 1:
            looked = time.monotonic()
            if any(map(_is_building, users)) or read_manifest(output).release != current.release:
                raise TokenmillError(f"{output}: a build has started, so gc has stopped. Run it again afterwards.")
        folder.delete(entry.path)


def release_entries(output: Folder) -> dict[str, list[Entry]]:
    found: dict[str, list[Entry]] = {}
    for entry in output.walk(RELEASES):
        _, name, *inside = entry.path.split("/")
        if inside and _RELEASE.fullmatch(name):
            found.setdefault(name, []).append(entry)
    return found


def _spared_since(output: Folder, published: float, dry_run: bool) -> tuple[float, float]:
    """When the oldest running build started, and the oldest that is running or has failed since the last publishing."""
    # In object storage a build can outlive its lease, as when its machine sleeps, so the last day's files are spared.
    running, unfinished = [math.inf if isinstance(output, LocalFolder) else time.time() - _DAY], [math.inf]
    for lease in list(leases(output)):
        if lease.held:
            running.append(lease.started)
        elif lease.started + _CLOCK_TICK >= published:
            unfinished.append(lease.started)
        elif not dry_run:
            output.delete(lease.path)
    return min(running), min(running + unfinished)


def _half_written(output: Folder) -> Iterator[Entry]:
    """What killed runs have left outside the store and the shards. Object storage shows no such files."""
    if isinstance(output, LocalFolder):
        yield from (entry for name in (RELEASES, TRAINED) for entry in output.walk(name) if f"/{PARTIAL}" in entry.path)
        for path in Path(output.url).glob(f"{PARTIAL}*"):
            with suppress(FileNotFoundError):  # a running build has just renamed it
                status = path.lstat()
                yield Entry(path.name, status.st_size, status.st_mtime)


def unneeded(
    output: Folder,
    stores: list[Folder],
    manifests: list[Manifest],
    keys: set[str],
    running: float,
    since: float,
    *,
    alone: bool = False,
) -> Iterator[tuple[Folder, Entry]]:
    """An unfinished build needs what it has written `since` it started, and what the receipts it has touched name.

    Half-written files are of use only to one that is still `running`. Other outputs keep all that they need of a store,
    unless the `keys` `alone` are to decide.
    """
    others = [] if alone else sharing_with(output, stores)
    for other in others:
        published = max((read_published(other, name).time for name in stored_releases(other)), default=0)
        running, since = map(min, (running, since), _spared_since(other, published, dry_run=True))

    def recent(entry: Entry) -> bool:
        return entry.modified >= (running if PARTIAL in entry.path else since)

    found, needed = [(output, entry) for entry in (*output.walk(SHARDS), *_half_written(output))], set[str]()
    for folder in stores:
        receipts = list(folder.walk(RECEIPTS))
        touched = {entry.path.rpartition("/")[2] for entry in receipts if recent(entry)}
        needed.update(needed_by_steps(Store(folder, output), keys | touched))
        needed.update(path for other in others for path in _needed_in(folder, other))
        found += [(folder, entry) for entry in (*receipts, *folder.walk(OBJECTS))]
        found += [(folder, entry) for entry in folder.walk(DIGESTS) if f"/{PARTIAL}" in entry.path]
    for manifest in manifests:
        needed.update(path for path, _ in manifest.every_path())
        needed.update(object_path(file.digest) for file in manifest.own_files())
    for folder, entry in found:
        if entry.path not in needed and not recent(entry) and _OURS.fullmatch(entry.path.rpartition("/")[2]):
            yield folder, entry


def _needed_in(store: Folder, output: Folder) -> Iterator[str]:
    """The paths in a store that any of an output's releases was built from."""
    releases = stored_releases(output)
    keys = {key for name in releases for key in read_published(output, name).steps}
    yield from (path for path in needed_by_steps(Store(store, output), keys) if not path.startswith(f"{SHARDS}/"))
    for name in releases:
        with suppress(DamagedManifestError):
            manifest = find_manifest(output, name)
            yield from (object_path(file.digest) for file in (manifest.own_files() if manifest else ()))


def needed_by_steps(store: Store, keys: Iterable[str]) -> Iterator[str]:
    """The paths, in the store or the output, of some steps' receipts and files. A job's stands for its steps' too."""
    left, seen = list(keys), set[str]()
    while left:
        if (key := left.pop()) in seen or not (receipt := store.receipt(key)):
            continue
        seen.add(key)
        yield receipt_path(key)
        for file in filter(None, (*receipt.files, receipt.steps)):
            yield from (file.path, object_path(file.digest))
        with suppress(DamagedError):
            left += store.keys_in(receipt)
