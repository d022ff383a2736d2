"""Taking stock of the finished parts: their figures, their shards as tables, and where their records are from."""

from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from tokenmill.core.frozen import Frozen
from tokenmill.core.storage import arrays
from tokenmill.core.storage.store import Store
from tokenmill.engine.group import Collection
from tokenmill.engine.runner import Runner
from tokenmill.engine.stats import Stats
from tokenmill.engine.step_runner import StepRunner
from tokenmill.recipe.schema import Schema
from tokenmill.shards.index import Shard, ShardTable
from tokenmill.shards.manifest import Bucket
from tokenmill.stages.bucket import bucket_rows
from tokenmill.stages.figures import Figures, figures_of
from tokenmill.stages.parts import DraftShard, WindowedPart

Buckets = Mapping[str, Sequence[Bucket]]
Pieces = tuple[int, tuple[tuple[str, int], ...]]
"""A part's source, and the name and first line of each of its pieces."""


class PackedTable(Frozen):
    """A table of shards, with its arrays in base 64."""

    roles: tuple[str, ...]
    packed: str

    @classmethod
    def of(cls, table: ShardTable) -> Self:
        return cls(roles=table.roles, packed=b64encode(b"".join(arrays.pack(table.columns))).decode())

    def unpack(self) -> ShardTable:
        return ShardTable(self.roles, arrays.unpack(b64decode(self.packed)))


class Stock(Stats):
    """What some consecutive parts have. Compacting turns their `shards` into `tables`, which number them from 0."""

    figures: Figures = Figures()
    pieces: tuple[Pieces, ...] = ()
    shards: tuple[dict[str, Shard], ...] = ()
    """Those of each part, by split."""
    tables: dict[str, PackedTable] = {}

    def compact(self, run: StepRunner) -> Self:
        by_split = defaultdict(list)
        for number, shards in enumerate(self.shards):
            for split, shard in shards.items():
                by_split[split].append(shard.model_copy(update={"part": number}))
        tables = {split: PackedTable.of(ShardTable.of(shards)) for split, shards in by_split.items()}
        return type(self)(figures=self.figures.compact(run), pieces=self.pieces, tables=tables)


def _take_stock(run: StepRunner, part: WindowedPart, schema: Schema, buckets: Buckets) -> Stock:
    shards = {
        split: _shard(part.source, draft, buckets.get(split, ()), run.store)
        for split, draft in part.shards.items()
        if draft.rows
    }
    return Stock(figures=figures_of(run, part, schema), pieces=((part.source, part.origins.pieces),), shards=(shards,))


def _shard(source: int, draft: DraftShard, buckets: Sequence[Bucket], store: Store) -> Shard:
    return Shard(
        source=source,
        part=0,
        rows=draft.rows,
        tokens=next(iter(draft.written.values())).tokens,
        plan=draft.plan,
        origins=draft.origins,
        files={format: some.files for format, some in draft.written.items()},
        order=draft.ordered.order if draft.ordered else None,
        bucket_rows=bucket_rows(draft, buckets, store),
        groups=draft.groups,
    )


@dataclass(frozen=True)
class Inventory:
    """The figures of a whole build. What it has for each part is not held, but gone through when it is asked for."""

    figures: Figures
    _stocks: Collection[Stock]

    @classmethod
    def of(cls, run: Runner, schema: Schema, parts: Collection[WindowedPart], buckets: Buckets) -> Self:
        stocks = run.subtotals("publish", _take_stock, parts, schema, buckets, about="figures", light=True)
        return cls(Figures.total([stock.figures for stock in stocks]), stocks)

    def tables(self, split: str) -> Iterator[ShardTable]:
        """A split's shards, in order. Each table has those of one source."""
        first_part = 0
        for stock in self._stocks:
            if split in stock.tables:
                table = stock.tables[split].unpack()
                yield from table.with_columns(part=table.columns["part"] + first_part).by_source()
            first_part += len(stock.pieces)

    def pieces(self) -> Iterator[Pieces]:
        return (pieces for stock in self._stocks for pieces in stock.pieces)
