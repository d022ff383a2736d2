"""Verifying a release: every file's size and digest, and every count in its manifest."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tokenmill.errors import DamagedError
from tokenmill.layouts.plan import Plan
from tokenmill.manifest import NAME, Manifest, read_manifest
from tokenmill.releases.output import CURRENT, locked, read_marks, write_marks
from tokenmill.releases.publish import readable_names
from tokenmill.runtime import cores
from tokenmill.storage import arrays
from tokenmill.storage.folder import File, Folder, LocalFolder
from tokenmill.storage.store import release_id


@dataclass(frozen=True)
class Verified:
    release: str
    files: int
    size: int
    problems: list[str]
    marked: bool


def verify(output: Folder) -> Verified:
    """Damaged files are marked, so that the next run makes them again."""
    manifest = read_manifest(output)
    files = {file.path: file for file in manifest.every_file()}
    with ThreadPoolExecutor(cores()) as pool:
        faults = dict(zip(files, pool.map(lambda file: _fault(output, file), files.values()), strict=True))
    damaged = {path: fault for path, fault in faults.items() if fault}
    names = list(readable_names(manifest))
    known_as = {file.path: f"{CURRENT}/{name}: " for name, file in names} if isinstance(output, LocalFolder) else {}
    problems = [known_as.get(path, "") + fault for path, fault in damaged.items()]
    if isinstance(output, LocalFolder):
        problems += filter(None, (_link_fault(output, name, file) for name, file in names if file.path not in damaged))
    problems += _miscounts(output, manifest, set(damaged))
    return Verified(manifest.release, len(files), sum(f.size for f in files.values()), problems, _mark(output, damaged))


def _fault(output: Folder, file: File) -> str | None:
    try:
        output.read_checked(file)
    except DamagedError as error:
        return str(error)
    return None


def _link_fault(output: LocalFolder, name: str, file: File) -> str | None:
    """A readable name is normally the same file as the shard, and then needs no second reading."""
    link = f"{CURRENT}/{name}"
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
    if release_id(bytes(output.read(NAME))) != manifest.release:
        yield f"The manifest's content is not that of release {manifest.release}: it has been edited or damaged."


def _mark(output: Folder, damaged: dict[str, str]) -> bool:
    try:
        if damaged:
            with locked(output):
                write_marks(output, read_marks(output) | damaged.keys())
    except OSError:
        return False
    return True
