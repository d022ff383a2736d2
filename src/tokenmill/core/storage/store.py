"""The content-addressed store: the only authority on what is cached.

A step writes its outputs first and a receipt last, each atomically, so racing steps need no lock. What later steps
read is `put` in the store. What a release holds goes straight to the output with `publish`, and lies only there.
`set` writes a receipt under a key, and `get` finds it.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Self, TypeVar

from blake3 import blake3
from pydantic import BaseModel, JsonValue

from tokenmill.core.errors import DamagedError, MissingError
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array
from tokenmill.core.storage import arrays
from tokenmill.core.storage.arrays import Buffer
from tokenmill.core.storage.folder import File, Folder, LocalFolder, digest_of
from tokenmill.core.storage.memory import Memory, Streams

T = TypeVar("T")

DEFAULT_STORE = ".store"
OBJECTS = "objects"
RECEIPTS = "receipts/v1"
SHARDS = "shards"
DIGESTS = "digests/v1"


class Receipt(Frozen):
    """A step's result, and the files that it names. That of a job also lists the keys of its `steps`.

    `run_id` tells which run wrote it, and `stage` what it is counted under.
    """

    result: JsonValue
    files: tuple[File, ...]
    steps: File | None = None
    run_id: str | None = None
    stage: str | None = None


def found_in(value: object, kind: type[T]) -> Iterator[T]:
    """Every object of some kind inside a model or a dataclass."""
    if isinstance(value, kind):
        yield value
    elif isinstance(value, BaseModel) or is_dataclass(value):
        yield from found_in(vars(value), kind)
    elif isinstance(value, dict | tuple | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from found_in(item, kind)


def files_in(value: object) -> Iterator[File]:
    return found_in(value, File)


def digest_of_json(value: object) -> str:
    return digest_of(json.dumps(value, separators=(",", ":")).encode())


def release_id(manifest: str | bytes) -> str:
    """A release is named after all the rest of its manifest's JSON."""
    return digest_of_json(json.loads(manifest) | {"release": ""})[:16]


def receipt_path(key: str) -> str:
    return f"{RECEIPTS}/{key[:2]}/{key}"


def object_path(digest: str) -> str:
    return f"{OBJECTS}/{digest[:2]}/{digest}"


def _size(buffers: Sequence[Buffer]) -> int:
    return sum(memoryview(buffer).nbytes for buffer in buffers)


@dataclass(frozen=True)
class Store:
    """The folder of cached results, and the output beside it.

    `damaged` holds the paths in the output that `verify` has marked; they count as missing. `doubts` has the kinds of
    damage that this run has met, which make it check receipts more closely.
    """

    folder: Folder
    output: Folder
    damaged: frozenset[str] = frozenset()
    doubts: set[type[DamagedError]] = field(default_factory=set, compare=False)
    memory: Memory = field(default_factory=Memory, compare=False, kw_only=True)

    def with_memory(self, streams: Streams | None = None) -> Self:
        """The store with a memory of its own. That goes on with this one's streams, unless it is given others."""
        return replace(self, memory=Memory(streams or self.memory.streams or Streams()))

    def doubt(self, error: DamagedError) -> None:
        self.doubts.add(type(error))

    def receipt(self, key: str) -> Receipt | None:
        """A step's receipt, whether or not its files are still there. A damaged receipt is none."""
        body = self.read_sealed(receipt_path(key))
        return None if body is None else Receipt.model_validate_json(body)

    def read_sealed(self, path: str) -> bytes | None:
        """What `write_sealed` put at a path in the store, unless that is missing or damaged."""
        try:
            digest, _, body = bytes(self.folder.read(path)).partition(b"\n")
        except (FileNotFoundError, NotADirectoryError):
            return None
        return body if digest == digest_of(body).encode() else None

    def write_sealed(self, path: str, body: bytes) -> None:
        """A file that is not named after its content starts with the digest of that."""
        self._write(self.folder, path, [digest_of(body).encode(), b"\n", body])

    def get(self, key: str) -> Receipt | None:
        """A step's receipt, if all of its files are there at their sizes. A job's is trusted until there is doubt."""
        if (receipt := self.receipt(key)) is None:
            return None
        is_trusted = receipt.steps is not None and not self.damaged and not self.doubts
        if not is_trusted and not self._is_whole(receipt):
            if receipt.steps:
                self._forget(key)  # or a worker without the doubt would trust it
            return None
        self._mark_used(key)
        return receipt

    def _is_whole(self, receipt: Receipt) -> bool:
        with suppress(DamagedError):  # a job's list of its steps can be lost too
            return all(map(self._is_sound, receipt.files)) and all(map(self.get, self.keys_in(receipt)))
        return False

    def _is_sound(self, file: File) -> bool:
        """Once one file has had the wrong content at the right size, they are all read."""
        with suppress(DamagedError):
            return self.has(file) and (DamagedError not in self.doubts or self.read(file) is not None)
        return False

    def _forget(self, key: str) -> None:
        self.folder.delete(receipt_path(key))

    def put_keys(self, keys: Sequence[str]) -> File:
        return self.put([" ".join(keys).encode()])

    def keys_in(self, receipt: Receipt) -> list[str]:
        return str(self.read(receipt.steps), "ascii").split() if receipt.steps else []

    def _mark_used(self, key: str) -> None:
        """`gc` spares the files of receipts that a running build has touched."""
        if isinstance(self.folder, LocalFolder):
            with suppress(OSError):
                os.utime(self.folder.locate(receipt_path(key)))

    def set(
        self,
        key: str,
        result: BaseModel,
        *,
        steps: File | None = None,
        run_id: str | None = None,
        stage: str | None = None,
    ) -> None:
        """Write the receipt for a result whose files are all in place."""
        files = tuple(files_in(result))
        receipt = Receipt(result=result.model_dump(mode="json"), files=files, steps=steps, run_id=run_id, stage=stage)
        self.write_sealed(receipt_path(key), receipt.model_dump_json().encode())

    def _home(self, file: File) -> Folder:
        return self.folder if file.path.startswith(f"{OBJECTS}/") else self.output

    def _write(self, folder: Folder, path: str, buffers: Iterable[Buffer]) -> None:
        folder.write(path, buffers)

    def has(self, file: File) -> bool:
        return file.path not in self.damaged and self._home(file).size(file.path) == file.size

    def intact(self, file: File) -> bool:
        """Like `has`, but reads the file."""
        try:
            self._home(file).read_checked(file)
        except DamagedError:
            return False
        return True

    def put(self, buffers: Sequence[Buffer]) -> File:
        file = name_in_store(buffers)
        self._write(self.folder, file.path, buffers)
        return file

    def put_bulk(self, buffers: Sequence[Buffer]) -> File:
        """`put`, for content as large as the corpus, which a dry run does not write."""
        return self.put(buffers)

    def put_arrays(self, **named: Array) -> File:
        return self.put(arrays.pack(named))

    def put_json(self, value: object) -> File:
        return self.put([json.dumps(value).encode()])

    def publish(self, contents: Mapping[str, Sequence[Buffer]]) -> dict[str, File]:
        """Put files that belong together in the output, as one stem with each suffix."""
        files = name_in_output(contents)
        for suffix, file in files.items():
            if not self.intact(file):
                self._write(self.output, file.path, contents[suffix])
                self.output.start_flushing(file.path)
        return files

    def publish_one(self, suffix: str, buffers: Sequence[Buffer]) -> File:
        return self.publish({suffix: buffers})[suffix]

    def publish_joined(self, suffix: str, read: Callable[[], Iterable[Buffer]]) -> File:
        """`publish_one` for content that is too large to hold. `read` gives it in pieces, and is called twice."""
        hasher, size = blake3(), 0
        for piece in read():
            hasher.update(piece)
            size += len(piece)
        digest = hasher.hexdigest(16)
        file = File(path=f"{SHARDS}/{digest_of_json([(suffix, digest)])}.{suffix}", size=size, digest=digest)
        self._write(self.output, file.path, iter(read()))
        return file

    def restore(self, file: File) -> None:
        """Make a file of the output whole, from the store's copy of it."""
        if not self.intact(file):
            self._write(self.output, file.path, [self.read(file.model_copy(update={"path": object_path(file.digest)}))])

    def read(self, file: File) -> Buffer:
        """A file's checked content. A damaged file is removed, so that the step which made it runs again."""
        try:
            return self._home(file).read_checked(file)
        except DamagedError:
            self._discard(file)
            raise

    def read_range(self, file: File, start: int, stop: int) -> Buffer:
        """Some of a file's bytes, unchecked."""
        try:
            return self._home(file).read_range(file.path, start, stop)
        except FileNotFoundError:
            raise MissingError(f"{self._home(file)}/{file.path} is missing.") from None

    def _discard(self, file: File) -> None:
        self._home(file).delete(file.path)

    def read_arrays(self, file: File) -> dict[str, Array]:
        return arrays.unpack(self.read(file))

    def read_json(self, file: File) -> JsonValue:
        value: JsonValue = json.loads(bytes(self.read(file)))
        return value


def name_in_store(buffers: Sequence[Buffer]) -> File:
    digest = digest_of(*buffers)
    return File(path=object_path(digest), size=_size(buffers), digest=digest)


def name_in_output(contents: Mapping[str, Sequence[Buffer]]) -> dict[str, File]:
    """The references that files get when they are published together."""
    digests = {suffix: digest_of(*buffers) for suffix, buffers in contents.items()}
    stem = digest_of_json(sorted(digests.items()))
    return {
        suffix: File(path=f"{SHARDS}/{stem}.{suffix}", size=_size(contents[suffix]), digest=digest)
        for suffix, digest in digests.items()
    }
