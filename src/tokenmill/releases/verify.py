"""Verifying a release: every file's size and digest, and every count in its manifest."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tokenmill.core.errors import DamagedError
from tokenmill.core.runtime import cores
from tokenmill.core.storage import arrays
from tokenmill.core.storage.folder import File, Folder, LocalFolder
from tokenmill.core.storage.store import release_id
from tokenmill.releases.output import locked, read_marks, write_marks
from tokenmill.shards.layouts.plan import Plan
from tokenmill.shards.manifest import NAME, RELEASES, Manifest, find_manifest
from tokenmill.shards.release_folders import CURRENT, locate, readable_names, tracing_names


@dataclass(frozen=True)
class Verified:
    """What `verify` found. `marked` says whether the damaged files are marked, so that a run makes them again."""

    release: str
    files: int
    size: int
    problems: list[str]
    marked: bool
    remedy: str


def verify(given: Folder, release: str | None = None) -> Verified:
    """Of an output's current release, or of the one that is named, or whose folder, or copy of that, is given."""
    output, manifest, is_copy = locate(given.url, release)
    if release and not is_copy:
        is_named_current = (current := find_manifest(output)) and current.release == release
        given = output if is_named_current else Folder.at(output.locate(f"{RELEASES}/{release}"))
    if lost := [page.file for split in manifest.splits.values() for page in split.pages if _is_lost(output, page.file)]:
        manifest = manifest.model_copy(update={"splits": {}})  # without its index, a shard cannot be found
    files = {file.path: file for file in (*filter(None, lost), *manifest.every_file())}
    with ThreadPoolExecutor(cores()) as pool:
        faults = dict(zip(files, pool.map(lambda file: _fault(output, file), files.values()), strict=True))
    damaged = {path: fault for path, fault in faults.items() if fault}
    is_current = given.url in (output.url, output.locate(CURRENT))
    links = [] if is_copy else _links(output, manifest, CURRENT if is_current else f"{RELEASES}/{manifest.release}")
    known_as = {file.path: f"{link}: " for link, file in links}
    problems = [known_as.get(path, "") + fault for path, fault in damaged.items()]
    problems += filter(None, (_link_fault(output, link, file) for link, file in links if file.path not in damaged))
    problems += () if lost else _miscounts(output, manifest, set(damaged))
    if release_id(bytes((output if is_current else given).read(NAME))) != manifest.release:
        problems.append(
            f"The manifest's content is not that of release {manifest.release}: it has been edited or damaged."
        )
    marked = not is_copy and _mark(output, damaged)
    remedy = _remedy(is_copy, is_current, marked) if problems else ""
    return Verified(manifest.release, len(files), sum(file.size for file in files.values()), problems, marked, remedy)


def _remedy(is_copy: bool, is_current: bool, marked: bool) -> str:
    if is_copy:
        return "Copy it again."
    if not is_current:
        return "Put its files back from a backup, or build it again from the same inputs."
    return (
        "The next run mends it." if marked else "Verify it again with the right to write here, so that a run mends it."
    )


def _links(output: Folder, manifest: Manifest, folder: str) -> list[tuple[str, File]]:
    if not isinstance(output, LocalFolder):
        return []
    optional = [(name, file) for name, file in tracing_names(manifest) if output.size(f"{folder}/{name}") is not None]
    return [(f"{folder}/{name}", file) for name, file in (*readable_names(manifest), *optional)]


def _is_lost(output: Folder, page: File | None) -> bool:
    return page is not None and _fault(output, page) is not None


def _fault(output: Folder, file: File) -> str | None:
    try:
        output.read_checked(file)
    except DamagedError as error:
        return str(error)
    return None


def _link_fault(output: Folder, link: str, file: File) -> str | None:
    """A readable name is normally the same file as the shard, and then needs no second reading."""
    if os.path.exists(output.locate(link)) and os.path.samefile(output.locate(link), output.locate(file.path)):
        return None
    return _fault(output, file.model_copy(update={"path": link}))


def _miscounts(output: Folder, manifest: Manifest, damaged: set[str]) -> Iterator[str]:
    for name, split in manifest.splits.items():
        if split.rows != (rows := sum(shard.rows for shard in split.shards)):
            yield f"The manifest gives {name} {split.rows:,} rows, but its shards have {rows:,}."
        for number, shard in enumerate(split.shards):
            if shard.plan.path not in damaged:
                lengths = Plan.from_arrays(arrays.unpack(output.read(shard.plan.path))).row_lengths
                if (shard.rows, shard.tokens) != (len(lengths), lengths.sum()):
                    yield (
                        f"The manifest gives shard {number} of {name} {shard.rows:,} rows and {shard.tokens:,} tokens, "
                        f"but its plan has {len(lengths):,} and {lengths.sum():,}."
                    )
    written = sum(shard.tokens for split in manifest.splits.values() for shard in split.shards)
    if written != manifest.ledger.tokens.written:
        yield f"The ledger has {manifest.ledger.tokens.written:,} tokens written, but the shards hold {written:,}."
    if imbalance := manifest.ledger.imbalance():
        yield f"The ledger does not balance: {imbalance}."


def _mark(output: Folder, damaged: dict[str, str]) -> bool:
    try:
        if damaged:
            with locked(output):
                write_marks(output, read_marks(output) | damaged.keys())
    except OSError:
        return False
    return True
