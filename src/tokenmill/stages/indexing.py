"""A large release's splits: their shards go in a binary index, and a small split's scraps of shards are merged."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby, tee
from typing import Any

import numpy as np

from tokenmill.core.boundaries import Cutter
from tokenmill.core.ragged import Array, Ragged
from tokenmill.core.storage import arrays
from tokenmill.core.storage.arrays import Buffer
from tokenmill.core.storage.folder import File, digest_of
from tokenmill.core.storage.store import Store
from tokenmill.engine.runner import Runner
from tokenmill.engine.step import Step
from tokenmill.recipe.model import Recipe
from tokenmill.shards import formats
from tokenmill.shards.columns import Column, Rows
from tokenmill.shards.formats import MESSAGES_FILE, StoredAs, documents
from tokenmill.shards.formats.base import as_rows
from tokenmill.shards.index import SHARDS_IN_PAGE, Index, Page, Shard, ShardTable
from tokenmill.shards.layouts.plan import Plan
from tokenmill.stages.inventory import Inventory

_SMALL = 1 / 8
"""A split is small if its shards have at most this share of the tokens that the largest split's have, on average."""
_MOST_MERGED = 512


def index_split(run: Runner, recipe: Recipe, inventory: Inventory, split: str, columns: Sequence[Column]) -> Index:
    tables, figures = inventory.tables(split), inventory.figures
    largest = max(figures.tokens, key=figures.tokens.__getitem__)
    usual = figures.tokens[largest] // figures.shards[largest]
    if figures.shards[split] > 1 and figures.tokens[split] <= _SMALL * usual * figures.shards[split]:
        limit = 2 << usual.bit_length()  # a power of two seldom changes as a corpus grows
        count = 2 * max(figures.tokens[split] // limit, figures.shards[split] // _MOST_MERGED)
        tables = _merged(run, recipe, _scraps(tables, limit), split, columns, count)
    pages, roles = [], tuple[str, ...]()
    for table in _pages(tables):
        pages.append(Page.of(table, run.store.publish_one("index", arrays.pack(table.columns))))
        roles = table.roles
    return Index(roles=roles, pages=tuple(pages))


def _by_source(tables: Iterable[ShardTable]) -> Iterator[Iterator[ShardTable]]:
    return (run for _, run in groupby(tables, lambda table: int(table.columns["source"][0])))


def _pages(tables: Iterable[ShardTable]) -> Iterator[ShardTable]:
    for run in _by_source(tables):
        left: list[ShardTable] = []
        for table in run:
            left.append(table)
            while sum(map(len, left)) > SHARDS_IN_PAGE:
                joined = ShardTable.join(left)
                yield joined.slice(0, SHARDS_IN_PAGE)
                left = [joined.slice(SHARDS_IN_PAGE, len(joined))]
        yield ShardTable.join(left)


def _scraps(tables: Iterable[ShardTable], limit: int) -> Iterator[ShardTable]:
    """Runs of shards of at most `limit` tokens. Their content decides where one ends, so an edit changes few."""
    for run in _by_source(tables):
        cutter, left = Cutter(limit * _MOST_MERGED), list[ShardTable]()
        for table in run:
            hashes = np.ascontiguousarray(table.columns["digests"][:, -1]).view("<u8")[:, 0]
            hashes = hashes ^ np.ascontiguousarray(table.columns["digests"][:, 2]).view("<u8")[:, 1]
            left = [ShardTable.join([*left, table])]
            for count in cutter.add(hashes, np.maximum(table.columns["tokens"] * _MOST_MERGED, limit)):
                yield left[0].slice(0, count)
                left = [left[0].slice(count, len(left[0]))]
        yield from left


def _merged(
    runner: Runner, recipe: Recipe, runs: Iterable[ShardTable], split: str, columns: Sequence[Column], count: int
) -> Iterator[ShardTable]:
    libraries = [name for format in recipe.formats for name in formats.libraries(format)]
    libraries += documents.libraries(recipe.documents) if recipe.documents else ()

    def step(run: ShardTable) -> Merge:
        parts = run.columns["part"]
        relative = run.with_columns(
            part=parts - parts[0], source=np.zeros_like(parts), bucket_rows=parts[:, None][:, :0]
        )
        return Merge(
            label=f"{split} from part {parts[0]:,}",
            libraries=tuple(libraries),
            roles=run.roles,
            table=b"".join(arrays.pack(relative.columns)),
            columns=tuple(columns),
            by=recipe.filled_layout.bucketed_by,
        )

    runs, again = tee(runs)
    for run, merged in zip(again, runner.parallel(map(step, runs), count=count), strict=True):
        kept = {name: run.columns[name][:1] for name in ("source", "part")}
        bucket_rows = run.columns["bucket_rows"].sum(axis=0, keepdims=True)
        yield ShardTable.of([merged]).with_columns(**kept, bucket_rows=bucket_rows)


class Merge(Step[Shard]):
    """One shard with the rows of all those in a packed `table`, in their order. With buckets, `by` is their field."""

    stage = "merge"
    version = 1
    result = Shard
    unkeyed = frozenset({"table"})

    roles: tuple[str, ...]
    table: bytes
    columns: tuple[Column, ...]
    by: str | None

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"table": digest_of(self.table)}

    def run(self, store: Store) -> Shard:
        shards = list(ShardTable(self.roles, arrays.unpack(self.table)))
        origins = [_read(shard.origins, store) for shard in shards]
        counts = [len(one["line"]) for one in origins]
        plan = Plan.join([Plan.from_arrays(_read(shard.plan, store)) for shard in shards], counts)
        joined = {name: np.concatenate([one[name] for one in origins]) for name in origins[0]}
        joined["part"] = np.repeat([shard.part for shard in shards], counts).astype(np.uint32)
        rows = self._rows(shards, store)
        if (tokens := int(plan.length.sum())) != sum(shard.tokens for shard in shards):
            raise AssertionError(f"{self.label}: the merged shard has other tokens than its scraps.")
        files = {name: self._content(name, shards, rows, store) for name in shards[0].files}
        return Shard(
            source=0,
            part=0,
            rows=len(plan),
            tokens=tokens,
            plan=store.publish_one("plan", arrays.pack(plan.arrays())),
            origins=store.publish_one("origins", arrays.pack(joined)),
            files={name: store.publish(content) for name, content in files.items()},
            order=self._order(rows, store),
            groups=max(len(plan.groups) - 1, 0),
        )

    def _content(
        self, name: StoredAs, shards: Sequence[Shard], rows: Rows, store: Store
    ) -> Mapping[str, Sequence[Buffer]]:
        if name == "messages":
            return {MESSAGES_FILE: [bytes(store.read(shard.files[name][MESSAGES_FILE])) for shard in shards]}
        if name != "documents":
            return formats.write_shard(name, self.columns, rows)
        (format,) = shards[0].files[name]
        read = (documents.read(format, bytes(store.read(shard.files[name][format]))) for shard in shards)
        return documents.write(format, chain.from_iterable(read))

    def _rows(self, shards: Sequence[Shard], store: Store) -> Rows:
        name = next(name for name in formats.FORMATS if name in shards[0].files)
        read: list[Any] = []
        for shard in shards:
            files = {suffix: bytes(store.read(file)) for suffix, file in shard.files[name].items()}
            read += map(formats.FORMATS[name].open(self.columns, files), range(shard.rows))
        return as_rows(self.columns, read)

    def _order(self, rows: Rows, store: Store) -> File | None:
        if self.by is None:
            return None
        ids = rows[self.by]
        assert isinstance(ids, Ragged)
        return store.publish_one(
            "order", arrays.pack({"order": np.argsort(ids.lengths, kind="stable").astype(np.uint32)})
        )


def _read(file: File, store: Store) -> dict[str, Array]:
    """Copied, since a map would hold a file descriptor."""
    return arrays.unpack(bytes(store.read(file)))
