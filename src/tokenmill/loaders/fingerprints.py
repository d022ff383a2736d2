"""What tells whether a source has the same rows in two releases, whatever it is called and wherever it stands."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
from blake3 import blake3
from pydantic import PositiveInt

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array
from tokenmill.shards.index import ShardTable
from tokenmill.shards.manifest import Manifest, Split

_SAMPLED = 4


class Fingerprint(Frozen):
    """A source's rows in one split.

    `digests` has one for each format, of all its shards in their order. So two sources that share a digest have the
    same row at every number. `sample` has the least of its shards' marks, by which a part of it is known again.
    """

    name: str
    rows: PositiveInt
    shards: PositiveInt
    digests: dict[str, str]
    sample: list[int]

    def has_rows_of(self, other: "Fingerprint") -> bool:
        return bool(self.digests.items() & other.digests.items())


def fingerprints(manifest: Manifest, split: Split) -> list[Fingerprint]:
    found, rows, shards = [], split.sums_by_source("rows"), split.sums_by_source("shards")
    for source, tables in _by_source(split):
        hashers, sample = {name: blake3() for name in manifest.formats}, np.zeros(0, np.int64)
        for table in tables:
            counts = table.columns["rows"].astype("<i8")[:, None].view(np.uint8)
            for name, hasher in hashers.items():
                hasher.update(np.hstack([counts, _digests(table, name).reshape(len(table), -1)]).tobytes())
            sample = np.union1d(sample, _marks(table, manifest.formats[0]))[:_SAMPLED]
        digests = {name: hasher.hexdigest(16) for name, hasher in hashers.items()}
        counted = {"name": manifest.sources[source].name, "rows": rows[source], "shards": shards[source]}
        found.append(Fingerprint(**counted, digests=digests, sample=sample.tolist()))
    return found


def holders(manifest: Manifest, split: Split, marks: list[int]) -> Iterator[tuple[str, int]]:
    """Each source that has a shard with one of these marks, and the mark."""
    for source, tables in _by_source(split):
        own = np.concatenate([_marks(table, name) for table in tables for name in manifest.formats])
        yield from ((manifest.sources[source].name, mark) for mark in np.intersect1d(own, marks).tolist())


def _by_source(split: Split) -> Iterator[tuple[int, Iterator[ShardTable]]]:
    return groupby(split.tables(), lambda table: int(table.columns["source"][0]))


def _digests(table: ShardTable, format: str) -> Array:
    """[shards, files, bytes]. The files are sorted by role, whatever order the manifest has them in."""
    roles = sorted(role for role in table.roles if role.startswith(f"{format}/"))
    digests: Array = table.columns["digests"][:, list(map(table.roles.index, roles))]
    return digests


def _marks(table: ShardTable, format: str) -> Array:
    """48 bits for each shard, which any reader of JSON keeps."""
    sums: Array = _digests(table, format)[:, :, :6].sum(axis=1, dtype=np.uint8).astype(np.int64)
    marks: Array = sums @ (1 << 8 * np.arange(6))
    return marks
