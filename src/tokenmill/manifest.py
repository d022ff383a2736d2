"""The manifest: all that a reader needs to know about one release. docs/format.md specifies it."""

import json
import re
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from tokenmill.columns import Column
from tokenmill.errors import InputError
from tokenmill.formats import FormatName
from tokenmill.frozen import Frozen
from tokenmill.layouts import AnyLayout
from tokenmill.ledger import Ledger
from tokenmill.storage.folder import File, Folder
from tokenmill.storage.store import release_id

VERSION = 1
NAME = "manifest.json"
RELEASES = "releases"
_RELEASE_MANIFEST = re.compile(rf"{RELEASES}/([0-9a-f]{{16}})/{NAME}")

FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
"""A name that becomes part of a path, and so must not lead out of the dataset."""


class Shard(Frozen):
    """The rows that one part gives to one split."""

    source: int
    part: int
    rows: int
    tokens: int
    plan: File
    origins: File
    files: dict[FormatName, dict[FileName, File]]
    order: File | None = None
    bucket_rows: tuple[int, ...] = ()
    groups: int = 0

    def every_file(self) -> list[File]:
        data = [file for files in self.files.values() for file in files.values()]
        return [self.plan, self.origins, *filter(None, [self.order]), *data]


class Bucket(Frozen):
    """The rows whose bucketing length is at least `start`, and less than the next bucket's."""

    start: int
    rows: int
    tokens: int
    longest: dict[str, int]


class Split(Frozen):
    rows: int
    shards: tuple[Shard, ...]
    longest: dict[str, int] = {}
    buckets: tuple[Bucket, ...] = ()


class SourceEntry(Frozen):
    name: str
    weight: float | None = None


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


class Manifest(Frozen):
    format: Literal["tokenmill"] = "tokenmill"
    version: int = VERSION
    release: str
    recipe: dict[str, Any]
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

    def every_file(self) -> list[File]:
        files = [file for split in self.splits.values() for shard in split.shards for file in shard.every_file()]
        files += [file for tokenizer in self.tokenizers.values() for file in tokenizer.files.values()]
        pins = [tokenizer.pin for tokenizer in self.tokenizers.values()] + [names.pin for names in self.labels.values()]
        files += [pin.inputs for pin in pins if pin]
        return [*files, self.inputs, *filter(None, [self.dropped])]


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
        return Manifest.model_validate(content)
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
