"""A split's shards: each as a model, many as a table of arrays, and all as the pages of a binary index.

A large release's manifest lists only the pages, and a page is read when one of its shards is first needed.
docs/format.md specifies the bytes.
"""

import json
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate, pairwise, starmap
from typing import Annotated, Any, Self, overload

import numpy as np
from pydantic import Field

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, Texts, offsets_of
from tokenmill.core.storage.arrays import unpack
from tokenmill.core.storage.faults import retry_transient
from tokenmill.core.storage.folder import File, Folder
from tokenmill.core.storage.store import SHARDS
from tokenmill.shards.formats import StoredAs

SHARDS_IN_PAGE = 2048

FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
"""A name that becomes part of a path, and so must not lead out of the dataset."""

_COUNTS = ("source", "part", "rows", "tokens", "groups", "bucket_rows")
_DIGEST_SIZE = 16


class Shard(Frozen):
    """The rows that one part gives to one split. A merged shard has those of several parts, from `part` on."""

    source: int
    part: int
    rows: int
    tokens: int
    plan: File
    origins: File
    files: dict[StoredAs, dict[FileName, File]]
    order: File | None = None
    bucket_rows: tuple[int, ...] = ()
    groups: int = 0

    def files_by_role(self) -> dict[str, File]:
        """A role is `plan`, `origins`, `order`, or a format and a suffix, such as `npy/length.npy`."""
        tracing = {"plan": self.plan, "origins": self.origins} | ({"order": self.order} if self.order else {})
        return tracing | {f"{name}/{end}": file for name, files in self.files.items() for end, file in files.items()}

    def every_file(self) -> list[File]:
        return list(self.files_by_role().values())


def carried_in(origins: Mapping[str, Array]) -> Callable[[int], dict[str, Any]]:
    """What gives a document's `carry` columns, from its shard's origins."""
    if "carry" not in origins:
        return lambda _: {}
    objects = Texts(origins["carry"], offsets_of(origins["carry_length"]))
    return lambda document: json.loads(objects.string(document))


def _stem(file: File) -> str:
    """The digest that a shard's file is named after in an output. In a copy of a release's folder it has a number."""
    folder, _, name = file.path.partition("/")
    return name[: 2 * _DIGEST_SIZE] if folder == SHARDS and len(name) > 2 * _DIGEST_SIZE else file.digest


def suffix_of(role: str) -> str:
    return role.rpartition("/")[2]


@dataclass(frozen=True, eq=False)
class ShardTable:
    """Some shards of one split, as arrays with a row for each. File f of a shard has the role `roles[f]`."""

    roles: tuple[str, ...]
    columns: Mapping[str, Array]

    @classmethod
    def of(cls, shards: Sequence[Shard]) -> Self:
        files = [file for shard in shards for file in shard.every_file()]
        roles = tuple(shards[0].files_by_role())

        def packed(digests: Iterator[str]) -> Array:
            return np.frombuffer(bytes.fromhex("".join(digests)), np.uint8).reshape(-1, len(roles), _DIGEST_SIZE)

        columns = {name: np.array([getattr(shard, name) for shard in shards], np.int64) for name in _COUNTS}
        columns["sizes"] = np.array([file.size for file in files], np.int64).reshape(-1, len(roles))
        columns["digests"] = packed(file.digest for file in files)
        columns["stems"] = packed(map(_stem, files))
        return cls(roles, columns)

    @classmethod
    def join(cls, tables: Sequence["ShardTable"]) -> Self:
        names = tables[0].columns
        return cls(tables[0].roles, {name: np.concatenate([one.columns[name] for one in tables]) for name in names})

    def __len__(self) -> int:
        return len(self.columns["rows"])

    def __iter__(self) -> Iterator[Shard]:
        return map(self.shard, range(len(self)))

    def slice(self, start: int, stop: int) -> Self:
        return type(self)(self.roles, {name: column[start:stop] for name, column in self.columns.items()})

    def by_source(self) -> Iterator[Self]:
        """Its runs of shards of one source."""
        firsts = (np.flatnonzero(np.diff(self.columns["source"])) + 1).tolist()
        return starmap(self.slice, pairwise([0, *firsts, len(self)]))

    def with_columns(self, **columns: Array) -> Self:
        return type(self)(self.roles, {**self.columns, **columns})

    def paths(self) -> Iterator[tuple[str, int]]:
        """The path and size of each role's file, shard after shard. It is quicker than making the shards."""
        stems, width = self.columns["stems"].tobytes().hex(), 2 * _DIGEST_SIZE
        suffixes = [suffix_of(role) for role in self.roles]
        for at, size in enumerate(self.columns["sizes"].reshape(-1).tolist()):
            yield f"{SHARDS}/{stems[at * width : (at + 1) * width]}.{suffixes[at % len(suffixes)]}", size

    def shard(self, number: int) -> Shard:
        keys: dict[str, Any] = {name: self.columns[name][number].tolist() for name in _COUNTS} | {"files": {}}
        row = self.slice(number, number + 1)
        for role, (path, size), digest in zip(self.roles, row.paths(), row.columns["digests"][0], strict=True):
            format, _, suffix = role.rpartition("/")
            file = {"path": path, "size": size, "digest": digest.tobytes().hex()}
            (keys["files"].setdefault(format, {}) if format else keys)[suffix] = file
        return Shard.model_validate(keys)


class Page(Frozen):
    """Consecutive shards of one source, and their sums. `size` is the bytes of all their files.

    `file` has their table. A manifest that lists its shards has no such files.
    """

    file: File | None
    source: int
    shards: int
    rows: int
    tokens: int
    size: int
    groups: int = 0
    bucket_rows: tuple[int, ...] = ()

    @classmethod
    def of(cls, table: ShardTable, file: File) -> Self:
        sums = {name: table.columns[name].sum(axis=0).tolist() for name in ("rows", "tokens", "groups", "bucket_rows")}
        source, size = table.columns["source"][0], table.columns["sizes"].sum()
        return cls(file=file, source=source, shards=len(table), size=size, **sums)


class Index(Frozen):
    """What a manifest says of a split's binary index."""

    roles: tuple[str, ...]
    pages: tuple[Page, ...]


def _moved_from(moved: Callable[[int, Shard], Shard], first: int, number: int, shard: Shard) -> Shard:
    return moved(first + number, shard)


class IndexedShards(Sequence[Shard]):
    """The shards behind an index. `moved` changes each one's paths, for a copy of a release's folder."""

    def __init__(self, index: Index, folder: Folder, moved: Callable[[int, Shard], Shard] | None = None) -> None:
        self.index_of, self._folder, self._moved = index, folder, moved
        self._firsts = [0, *accumulate(page.shards for page in index.pages)]
        self.table = cache(self._read)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.index_of, self._folder, self._moved)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IndexedShards) and other.index_of == self.index_of

    def __len__(self) -> int:
        return self._firsts[-1]

    @overload
    def __getitem__(self, number: int) -> Shard: ...
    @overload
    def __getitem__(self, number: slice) -> Sequence[Shard]: ...
    def __getitem__(self, number: int | slice) -> Shard | Sequence[Shard]:
        chosen = range(len(self))[number]
        if isinstance(chosen, range):
            return [self[one] for one in chosen]
        page = bisect_right(self._firsts, chosen) - 1
        shard = self.table(page).shard(chosen - self._firsts[page])
        return self._moved(chosen, shard) if self._moved else shard

    def of_source(self, source: int) -> "IndexedShards":
        """A source's shards follow each other."""
        own = [at for at, page in enumerate(self.index_of.pages) if page.source == source]
        index = self.index_of.model_copy(update={"pages": tuple(self.index_of.pages[at] for at in own)})
        moved = partial(_moved_from, self._moved, self._firsts[own[0]]) if self._moved and own else None
        return IndexedShards(index, self._folder, moved)

    def rows_before(self, number: int) -> int:
        page = bisect_right(self._firsts, number) - 1
        in_page = self.table(page).columns["rows"][: number - self._firsts[page]]
        return sum(earlier.rows for earlier in self.index_of.pages[:page]) + int(in_page.sum())

    def tables(self) -> Iterator[ShardTable]:
        """Every page's, of which none is held on to."""
        return map(self._read, range(len(self.index_of.pages)))

    def _read(self, page: int) -> ShardTable:
        file = self.index_of.pages[page].file
        assert file is not None
        content = retry_transient(lambda: self._folder.read_checked(file))
        return ShardTable(self.index_of.roles, unpack(bytes(content)))  # a map would hold a file descriptor
