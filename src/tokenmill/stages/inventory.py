"""Taking stock of the finished parts: their figures, their shards as tables, and where their records are from."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tokenmill.core.frozen import Frozen
from tokenmill.core.storage.store import Store
from tokenmill.engine.bundles import look_over
from tokenmill.engine.group import Arrays, Group
from tokenmill.engine.part import Part
from tokenmill.engine.performer import Performer
from tokenmill.shards.index import Shard, ShardTable
from tokenmill.shards.manifest import Bucket
from tokenmill.stages.bucket import bucket_rows
from tokenmill.stages.build import Setup
from tokenmill.stages.figures import Figures

_PIECES = "@pieces"


class Stock(Frozen):
    """What one group has. `listing` has each split's table as `<split>/<column>`, and its parts' pieces as JSON."""

    figures: Figures
    roles: tuple[str, ...]
    listing: Arrays


def _take_stock(steps: Performer, group: Group, setup: Setup, buckets: Mapping[str, Sequence[Bucket]]) -> Stock:
    figures, shards, pieces = Figures(), defaultdict(list), []
    for number, part in enumerate(group.parts(steps.store)):
        if part.accounts is None or any(shard.rows and not shard.written for shard in part.shards.values()):
            raise part.lacks("write")
        figures.include(Figures.of(setup.using(steps), part))
        pieces.append((part.source, part.origins.pieces))
        for split in (split for split, draft in part.shards.items() if draft.rows):
            shards[split].append(_shard(part, number, split, buckets.get(split, ())))
    figures.condense(steps.store)
    tables = {split: ShardTable.of(some) for split, some in shards.items()}
    named = {f"{split}/{name}": array for split, table in tables.items() for name, array in table.columns.items()}
    named[_PIECES] = np.frombuffer(json.dumps(pieces).encode(), np.uint8)
    roles = next((table.roles for table in tables.values()), ())
    return Stock(figures=figures, roles=roles, listing=Arrays.of(named, group, steps.store))


def _shard(part: Part, number: int, split: str, buckets: Sequence[Bucket]) -> Shard:
    draft = part.shards[split]
    return Shard(
        source=part.source,
        part=number,
        rows=draft.rows,
        tokens=next(iter(draft.written.values())).tokens,
        plan=draft.plan,
        origins=draft.origins,
        files={format: some.files for format, some in draft.written.items()},
        order=draft.ordered.order if draft.ordered else None,
        bucket_rows=bucket_rows(part, draft, buckets),
        groups=draft.groups,
    )


@dataclass(frozen=True)
class Inventory:
    """The figures of a whole build. What it has for each part stays with the groups, and is gone through lazily.

    `dropping` are the groups that lost a record.
    """

    figures: Figures
    dropping: Sequence[Group]
    _listings: Sequence[tuple[int, tuple[str, ...], Arrays]]
    _store: Store

    @classmethod
    def of(cls, setup: Setup, groups: Sequence[Group], buckets: Mapping[str, Sequence[Bucket]]) -> Self:
        figures, dropping, listings, first = Figures(), [], [], 0
        bare = [group.without_copies() for group in groups]
        stocks = look_over(setup.performer, "publish", _take_stock, bare, setup.portable(), buckets)
        for group, stock in zip(groups, stocks, strict=True):
            figures.include(stock.figures)
            dropping += [group] * bool(stock.figures.ledger.records.dropped)
            listings.append((first, stock.roles, stock.listing))
            first += len(group)
        return cls(figures, dropping, listings, setup.store)

    def tables(self, split: str) -> Iterator[ShardTable]:
        """A split's shards, in order. Each table has those of one source."""
        for first, roles, listing in self._listings:
            if columns := listing.read(self._store, f"{split}/"):
                yield from ShardTable(roles, columns).with_columns(part=columns["part"] + first).by_source()

    def pieces(self) -> Iterator[Any]:
        """Each part's source, and its pieces' names and first lines."""
        for *_, listing in self._listings:
            yield from json.loads(listing.read(self._store)[_PIECES].tobytes())
