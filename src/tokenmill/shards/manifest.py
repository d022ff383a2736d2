"""The manifest: all that a reader needs to know about one release. docs/format.md specifies it."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Annotated, Any, Literal

import numpy as np
from blake3 import blake3
from pydantic import AfterValidator, Field, NonNegativeInt, ValidationError, field_serializer

from tokenmill.core.errors import DamagedError, InputError
from tokenmill.core.frozen import Frozen
from tokenmill.core.storage.folder import File, Folder
from tokenmill.core.storage.store import digest_of_json, release_id
from tokenmill.shards.columns import Column
from tokenmill.shards.formats import FormatName
from tokenmill.shards.index import FileName, Index, IndexedShards, Page, ShardTable
from tokenmill.shards.index import Shard as Shard
from tokenmill.shards.layouts import AnyLayout
from tokenmill.shards.ledger import Ledger

VERSION = 3
"""The newest format. A release is written in it only if it needs it, so that older readers open the others."""
MOST_LISTED = 1000
"""With more shards than this in a split, a release has them in a binary index."""
NAME = "manifest.json"
RELEASES = "releases"
_RELEASE_MANIFEST = re.compile(rf"{RELEASES}/([0-9a-f]{{16}})/{NAME}")


class Bucket(Frozen):
    """The rows whose bucketing length is at least `start`, and less than the next bucket's."""

    start: int
    rows: int
    tokens: int
    longest: dict[str, int]


class Split(Frozen):
    """A split's shards are listed in the manifest, or else read from its `index`. Either way they are `shards`."""

    rows: int
    shards: Annotated[Sequence[Shard], AfterValidator(tuple)] = ()
    longest: dict[str, int] = {}
    buckets: tuple[Bucket, ...] = ()
    index: Index | None = None

    @field_serializer("shards")
    def _listed(self, shards: Sequence[Shard]) -> tuple[Shard, ...]:
        return () if self.index else tuple(shards)

    def in_folder(self, folder: Folder) -> "Split":
        """The split, with its index's shards read from that folder."""
        return self.model_copy(update={"shards": IndexedShards(self.index, folder)}) if self.index else self

    @property
    def pages(self) -> Sequence[Page]:
        """Runs of shards of one source, with their sums. These need no reading, however many shards there are."""
        return self.index.pages if self.index else [_page_of(list(run)) for _, run in groupby(self.shards, _source)]

    @property
    def tokens(self) -> int:
        return sum(page.tokens for page in self.pages)

    def sums_by_source(self, name: Literal["rows", "tokens", "shards"]) -> Counter[int]:
        """By each source's number."""
        sums = Counter[int]()
        for page in self.pages:
            sums[page.source] += getattr(page, name)
        return sums

    def of_source(self, source: int) -> "Split":
        """The split with only that source's shards. Its `longest` and the bounds of its buckets stay."""
        if isinstance(self.shards, IndexedShards):
            indexed = self.shards.of_source(source)
            split = self.model_copy(update={"shards": indexed, "index": indexed.index_of})
        else:
            split = self.model_copy(update={"shards": tuple(one for one in self.shards if one.source == source)})
        return split.model_copy(update={"rows": sum(page.rows for page in split.pages)})

    def tables(self) -> Iterator[ShardTable]:
        """The shards of each page. Their `paths` hold in an output, and not in a copy of a release's folder."""
        if isinstance(self.shards, IndexedShards):
            return self.shards.tables()
        return (ShardTable.of(list(run)) for _, run in groupby(self.shards, _source))


def _source(shard: Shard) -> int:
    return shard.source


def _page_of(shards: Sequence[Shard]) -> Page:
    return Page(
        file=None,
        source=shards[0].source,
        shards=len(shards),
        size=sum(file.size for shard in shards for file in shard.every_file()),
        bucket_rows=tuple(map(sum, zip(*(shard.bucket_rows for shard in shards), strict=True))),
        **{name: sum(getattr(shard, name) for shard in shards) for name in ("rows", "tokens", "groups")},
    )


class SourceEntry(Frozen):
    name: str
    weight: float | None = None


class Phase(Frozen):
    """One phase of the train split's mix: each source's weight, and the rows that it gives. Both are by name."""

    name: FileName
    weights: dict[str, float]
    rows: dict[str, NonNegativeInt]


class Pin(Frozen):
    """What a tokenizer or label map was fitted with: digests of its settings and its data, and the list of inputs."""

    settings: str
    data: str
    inputs: File


class SavedTokenizer(Frozen):
    files: dict[FileName, File]
    vocab_size: int
    eos_id: int
    pad_id: int | None
    pin: Pin | None = None


class LabelMap(Frozen):
    """Label i is `names[i]`. Labels that are `integers` keep their value, and are listed only up to 65,536."""

    names: tuple[str, ...]
    integers: bool = False
    pin: Pin | None = None


def _without_args(recipe: dict[str, Any]) -> dict[str, Any]:
    """A function's `args` may hold secrets, and are stored as a digest. Early releases have them as they were given."""

    def hidden(operator: Any) -> Any:
        args = operator.get("args") if isinstance(operator, dict) else None
        return operator | {"args": digest_of_json(args)} if args and isinstance(args, dict) else operator

    process = recipe.get("process")
    return recipe | {"process": list(map(hidden, process))} if isinstance(process, list) else recipe


class Manifest(Frozen):
    format: Literal["tokenmill"] = "tokenmill"
    version: int = 2
    release: str
    recipe: Annotated[dict[str, Any], AfterValidator(_without_args)]
    layout: AnyLayout
    formats: tuple[FormatName, ...]
    columns: tuple[Column, ...]
    sources: tuple[SourceEntry, ...]
    splits: dict[FileName, Split]
    tokenizers: dict[FileName, SavedTokenizer]
    field_tokenizers: dict[str, str]
    labels: dict[str, LabelMap]
    ledger: Ledger
    inputs: File
    dropped: File | None = None
    dropped_pieces: tuple[File, ...] = ()
    """A release with an index has a very long list of dropped records in these files, in place of `dropped`."""
    loss: dict[str, dict[str, int]] | None = None
    """For each `chat` or `tokens` field, how much of it is trained."""
    split_pins: dict[FileName, File] = Field({}, exclude_if=lambda pins: not pins)
    """For each sized split, hashes of the records that were chosen for it. Only builds read them."""
    mix: tuple[Phase, ...] = Field((), exclude_if=lambda mix: not mix)

    def named(self) -> "Manifest":
        """The manifest of a new release, with its name and the lowest version that describes it."""
        has_messages = any(field.get("kind") == "chat" for field in self.recipe["fields"].values())
        version = 3 if self.mix or self.split_pins or has_messages else 2
        versioned = self.model_copy(update={"release": "", "version": version})
        return versioned.model_copy(update={"release": release_id(versioned.model_dump_json())})

    def in_folder(self, folder: Folder) -> "Manifest":
        return self.model_copy(update={"splits": {name: one.in_folder(folder) for name, one in self.splits.items()}})

    @property
    def dropped_files(self) -> tuple[File, ...]:
        return (self.dropped,) if self.dropped else self.dropped_pieces

    def row_digests(self, split: str) -> dict[str, str]:
        """For each format, a digest of all that a loader's batches of a split depend on.

        That is each shard's files in the format, its plan, its order and its counts. Where the records came from is
        left out. So two releases that share a digest give the same batches.
        """
        layout = self.layout.model_dump_json(include={"kind", "lanes"}).encode()
        hashers = {name: blake3(layout) for name in self.formats}
        for table in self.splits[split].tables():
            counts = np.column_stack([table.columns[name] for name in ("source", "rows", "groups", "bucket_rows")])
            counts = counts.astype("<i8").view(np.uint8)
            for name, hasher in hashers.items():
                roles = [at for at, role in enumerate(table.roles) if role.split("/")[0] in (name, "plan", "order")]
                digests = table.columns["digests"][:, roles].reshape(len(table), -1)
                hasher.update(np.hstack([counts, digests]).tobytes())
        return {name: hasher.hexdigest(16) for name, hasher in hashers.items()}

    def own_files(self) -> list[File]:
        """All but the shards' files, and the pages of their index first."""
        files = [page.file for split in self.splits.values() for page in split.pages if page.file]
        files += [file for tokenizer in self.tokenizers.values() for file in tokenizer.files.values()]
        pins = [tokenizer.pin for tokenizer in self.tokenizers.values()] + [names.pin for names in self.labels.values()]
        files += self.split_pins.values()
        return [*files, *(pin.inputs for pin in pins if pin), self.inputs, *self.dropped_files]

    def every_file(self) -> Iterator[File]:
        yield from self.own_files()
        yield from (file for split in self.splits.values() for shard in split.shards for file in shard.every_file())

    def every_path(self) -> Iterator[tuple[str, int]]:
        """The path and size of `every_file` of a release in its output, many times as fast."""
        yield from ((file.path, file.size) for file in self.own_files())
        yield from (item for split in self.splits.values() for table in split.tables() for item in table.paths())


class DamagedManifestError(InputError):
    """A manifest that cannot be read, and that no newer tokenmill could read either."""


def find_manifest(folder: Folder, release: str | None = None) -> Manifest | None:
    """The manifest of the current release, or of the one named; None if there is none."""
    if release is not None and not release.isalnum():
        return None
    path = NAME if release is None else f"{RELEASES}/{release}/{NAME}"
    try:
        content = json.loads(bytes(folder.read(path)))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (json.JSONDecodeError, UnicodeError, RecursionError):
        content = None
    if not isinstance(content, dict) or content.get("format") != "tokenmill":
        raise DamagedManifestError(
            f"{folder}/{path}: not a tokenmill manifest, or a damaged one. If it is a dataset's, put it back from a "
            "backup. Otherwise use another folder."
        )
    if isinstance(version := content.get("version"), int) and version > VERSION:
        raise InputError(
            f"{folder}/{path}: format version {version} is newer than this tokenmill reads ({VERSION}). "
            "Upgrade tokenmill."
        )
    try:
        return Manifest.model_validate(content).in_folder(folder)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        # A manifest that still gives its own release's name is as it was written.
        if first["type"] == "extra_forbidden" or release_id(json.dumps(content)) == content.get("release"):
            raise InputError(
                f"{folder}/{path}: this tokenmill does not know what it has at {key}, so a newer one may have "
                "written it. Upgrade tokenmill."
            ) from None
        raise DamagedManifestError(
            f"{folder}/{path}: damaged at {key}: {first['msg']}. Put it back from a backup."
        ) from None


def stored_releases(folder: Folder) -> list[str]:
    """The releases that have a manifest in an output, in no order."""
    found = (_RELEASE_MANIFEST.fullmatch(entry.path) for entry in folder.walk(RELEASES))
    return [match[1] for match in found if match]


@contextmanager
def noticing_removal(folder: Folder, release: str) -> Iterator[None]:
    """Around reading a release's files: if the whole release has gone from its output, that is no damage."""
    try:
        yield
    except (DamagedError, FileNotFoundError):
        if folder.size(f"{RELEASES}/{release}/{NAME}") is None and stored_releases(folder):
            raise InputError(
                f"{folder}: release {release} was removed by `tokenmill gc` or `forget` while it was open. "
                "Open the dataset again for the current release, and give `gc` a --keep that spares those in use."
            ) from None
        raise


def read_manifest(folder: Folder, release: str | None = None) -> Manifest:
    if manifest := find_manifest(folder, release):
        return manifest
    if not (stored := ", ".join(sorted(stored_releases(folder))[:10])):
        raise InputError(f"{folder}: no dataset here. Give the output folder of a finished `tokenmill run`.")
    if release is not None:
        raise InputError(f"{folder}: no release {release!r} here; `gc` may have removed it. Choose from {stored}.")
    raise InputError(
        f"{folder}: no release is current, as happens in a copy that leaves out links. Run the build again, which "
        f"keeps the ids, or give the folder of one release in {RELEASES}/: {stored}."
    )
