"""The two ends of a shuffle: the senders that open the parts, and the rows that the parts are left with."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from pydantic import InstanceOf

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, Texts, offsets_of
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.sections import put_sections, read_all_sections, read_section
from tokenmill.core.storage.store import Store
from tokenmill.engine.exchange import RECORD, FileList, RowType, ShuffleStep, is_among, join_rows, records_in
from tokenmill.engine.group import Group
from tokenmill.engine.keys import key_of
from tokenmill.engine.part import Part, Received

ORIGIN = [("origin_part", "<u4"), ("origin_file", "<u4"), ("origin_line", "<i8")]
"""The fields that tell a record where another one is from. On the way, `origin_file` is a piece of `origin_part`."""
CLUSTER = [("cluster", "<u8"), ("is_told", "?")]
"""The fields of a shuffle's last rows that say what belongs together, for the sake of `increment.py`.

Whatever has met anything else has such a row, with the number of its `cluster`. Clusters may share a number by chance.
A row that serves only this purpose is not `is_told` to its part.
"""


class Opened(Protocol):
    """What a shuffle's functions are given of a part."""

    def key(self) -> str:
        """A digest of all that they can learn from it."""

    def among(self, rows: Array) -> Self:
        """The same, as if the part had only these rows. They are among those that took part when it was whole."""


class Scope(NamedTuple):
    """What a sender compares: the `new` parts, by their positions, and some sorted `records` of its other parts.

    If there are `keys`, which are sorted too, those records take part with these keys alone.
    """

    new: Array
    records: Array
    keys: Array | None = None

    def sent_of(self, rows: Array, position: int) -> Array:
        """Those of a part's first rows that are to be compared."""
        if self.keys is None or position in self.new:
            return rows
        return np.compress(is_among(rows["key"], self.keys), rows)

    def outside(self, rows: Array) -> Array:
        """Those of the last build's rows that this one does not work out again."""
        if self.keys is None:
            return np.compress(~is_among(records_in(rows), self.records), rows)
        return np.compress(~is_among(rows["cluster"], self.keys), rows)


@dataclass(frozen=True, eq=False)
class Sender:
    """A run of consecutive parts. Without the file of a `scope`, they all take part whole."""

    group: Group[Part]
    open_part: Callable[[Part, Store], Opened | None]
    scope: File | None = None

    def key(self) -> str:
        return self._key

    @cached_property
    def _key(self) -> str:
        return key_of(self.group, self.open_part, self.scope)

    def opened(self, store: Store, positions: Sequence[int] | None = None) -> Iterator[tuple[int, Part, Any]]:
        """Each part that takes part, or those at some positions: its position, itself, and what it opens as."""
        new, records, _ = self.read_scope(store)
        if positions is None:
            positions = np.union1d(new, records >> 32).tolist()
        for position, part in zip(positions, self.group.items(store, positions) if positions else (), strict=True):
            opened = self.open_part(part, store)
            start, stop = np.searchsorted(records, [position << 32, position + 1 << 32])
            yield position, part, opened.among(records[start:stop] & 0xFFFFFFFF) if opened and start < stop else opened

    def read_scope(self, store: Store) -> Scope:
        if self.scope is None:
            return Scope(np.arange(self.group.count), np.zeros(0, np.int64))
        return Scope(**store.read_arrays(self.scope))


class Directory(Frozen):
    """Of all the parts: their `ids`, which change whenever the parts do, and the `names` of their pieces."""

    ids: File
    names: File


class ListParts(ShuffleStep[Directory]):
    version = 1
    result = Directory

    listings: InstanceOf[FileList]
    """For each sender, a JSON list with each part's id and names."""

    def run(self, store: Store) -> Directory:
        ids, counts, names = bytearray(), [], []
        for file in self.listings.files:
            listing: Any = store.read_json(file)
            ids += bytes.fromhex("".join(digest for digest, _ in listing))
            counts.append(np.array([len(pieces) for _, pieces in listing], np.int64))
            names.append(Texts.of(chain.from_iterable(pieces for _, pieces in listing)))
        joined, firsts = Texts.join(names), offsets_of(np.concatenate(counts))
        return Directory(
            ids=store.put([ids]), names=store.put_arrays(values=joined.values, offsets=joined.offsets, firsts=firsts)
        )


class Gathered(Frozen):
    """A sender's last rows, in a section for each of its parts, and sorted by `row`.

    A row's `part` is a position in the sender, and its `origin_file` one in the sorted JSON list `names`. So neither
    file changes when other senders do.
    """

    file: File
    names: File

    @classmethod
    def put(cls, runs: Sequence[tuple[Array, list[str]]], parts: int, store: Store) -> Self:
        """Each run is some rows, and the names that they refer to."""
        rows, names = join_rows(runs[0][0].dtype, [rows for rows, _ in runs]), list[str]()
        if has_origins(rows.dtype):
            given = [name for _, some in runs for name in some]
            firsts = offsets_of(np.array([len(some) for _, some in runs]))[:-1]
            places = rows["origin_file"] + np.repeat(firsts, [len(some) for some, _ in runs])
            rows["origin_file"], names = _used_names(places, given)
        # Sorting by every field makes the order independent of the buckets. A record's rows have one origin.
        fields = [name for name in rows.dtype.names or () if name not in dict([*RECORD, *ORIGIN])]
        rows = np.take(rows, np.lexsort([*(rows[name] for name in fields), records_in(rows)]))
        return cls(file=put_sections(store, [(rows, rows["part"])], parts), names=store.put_json(names))

    def read(self, row_type: RowType, store: Store) -> tuple[Array, list[str]]:
        names: Any = store.read_json(self.names)
        return read_all_sections(store, self.file, row_type), names


def has_origins(row_type: RowType) -> bool:
    return "origin_file" in (row_type.names or ())


def name_origins(rows: Array, directory: Directory, store: Store) -> list[str]:
    """The files that rows name as origins. Their `origin_file` becomes a position in this list."""
    if not (has_origins(rows.dtype) and len(rows)):
        return []
    arrays = store.read_arrays(directory.names)
    pieces, rows["origin_file"] = np.unique(
        arrays["firsts"][rows["origin_part"]] + rows["origin_file"], return_inverse=True
    )
    rows["origin_part"] = 0
    return list(map(Texts(arrays["values"], arrays["offsets"]).string, pieces.tolist()))


def _used_names(places: Array, names: Sequence[str]) -> tuple[Array, list[str]]:
    """The names at some places of a list, sorted and each once, and the new place of each."""
    used, positions = np.unique(places, return_inverse=True)
    kept = sorted({names[place] for place in used.tolist()})
    new_places = {name: place for place, name in enumerate(kept)}
    return np.array([new_places[names[place]] for place in used.tolist()], np.uint32)[positions], kept


@dataclass(frozen=True)
class Delivery:
    """Where one part's rows are at the end of a shuffle: in section `number` of its sender's file."""

    gathered: Gathered
    number: int
    row_type: RowType

    def key(self) -> str:
        return key_of(self.gathered.file.digest, self.gathered.names.digest, self.number, str(self.row_type))


@dataclass(frozen=True)
class Deliveries(Iterable[Delivery]):
    """The deliveries of `count` consecutive parts. They are made only where a task needs them."""

    first: Delivery
    count: int

    def __iter__(self) -> Iterator[Delivery]:
        return (replace(self.first, number=self.first.number + position) for position in range(self.count))

    def key(self) -> str:
        return key_of(self.first, self.count)


class Receive(ShuffleStep[Received]):
    """Puts one part's rows and names in files of their own, which no change to another part's will alter."""

    version = 2
    result = Received

    delivery: InstanceOf[Delivery]

    def run(self, store: Store) -> Received:
        gathered, row_type = self.delivery.gathered, self.delivery.row_type
        rows, fields = read_section(store, gathered.file, self.delivery.number, row_type), row_type.names or ()
        if not len(rows := np.compress(rows["is_told"], rows)):
            return Received(count=0, file=None)
        columns = {name: rows[name] for name in fields if name not in ("part", "origin_part", *dict(CLUSTER))}
        if not has_origins(row_type):
            return Received(count=len(rows), file=store.put_arrays(**columns))
        of_sender: Any = store.read_json(gathered.names)
        columns["origin_file"], names = _used_names(rows["origin_file"], of_sender)
        return Received(count=len(rows), file=store.put_arrays(**columns), names=store.put_json(names))
