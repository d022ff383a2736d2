"""The exchange: the one way in which parts meet.

Each group writes its keys, sorted into buckets, as one file. A step for each bucket reads its section of those files,
and writes verdicts in a section for each group. So reads grow with groups times buckets, and no step holds more than
one group's keys or one bucket's. The rows are numpy records that name a record by its `part` and `record` in its group.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, ClassVar, TypeAlias

import numpy as np
from pydantic import InstanceOf

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.sections import keep_sections, read_section
from tokenmill.core.storage.store import Store
from tokenmill.engine.group import Group
from tokenmill.engine.part import Part
from tokenmill.engine.results import Copies
from tokenmill.engine.step import R, Step

KEYS_PER_TASK = 4_000_000

Row: TypeAlias = np.dtype[np.void]

RECORD = [("part", "<u4"), ("record", "<u4")]
"""The columns that name a record within its group."""
ORIGIN = [("piece", "<u4"), ("line", "<u8")]
"""Those that say where it is from, without a file's name: among all of its group's pieces, and the line in that."""
KEEPER = [("group", "<u4"), *ORIGIN]
"""Those that say where the record that was kept in its place is from."""
DROP = np.dtype([*RECORD, *KEEPER])
"""The row of a record that is dropped as a copy."""


def bucket_count(keys: float) -> int:
    """A power of two, so that it seldom changes as a corpus grows."""
    return 1 << (max(int(keys) - 1, 0) // KEYS_PER_TASK).bit_length()


def exchanging(
    groups: Sequence[Group], keys: Sequence[float], store: Store
) -> tuple[list[Group], list[tuple[int, int]]]:
    """The groups that take part, given how many keys each has. A small build's are joined into a few.

    Also, for each of those given, the one that it is in and the number of its first part there.
    """
    if groups[0].is_large:
        return [group.without_copies() for group in groups], [(number, 0) for number in range(len(groups))]
    joined: list[list[Part]] = []
    places, room = [], 0.0
    for group, count in zip(groups, keys, strict=True):
        if count > room or not joined:
            joined.append([])
            room = KEYS_PER_TASK
        places.append((len(joined) - 1, len(joined[-1])))
        joined[-1] += group.without_copies().parts(store)
        room -= count
    return list(map(Group.of, joined)), places


class Bookkeeping(Step[R]):
    """A step of an exchange that a run's summary does not count."""

    stage = "dedup"
    cheap = True
    counted = False


class GroupStep(Bookkeeping[R]):
    """Such a step that reads a group's parts, of which it takes those of some `sources`."""

    unkeyed: ClassVar[frozenset[str]] = frozenset({"group"})

    group: InstanceOf[Group]
    sources: tuple[int, ...]

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"group": self.group.digest}

    def numbered(self, store: Store, names: list[tuple[str, int]] | None = None) -> Iterator[tuple[int, int, Part]]:
        """Each part's number, and that of its first piece. Every piece's name and first line are added to `names`."""
        names = [] if names is None else names
        for number, part in enumerate(self.group.parts(store)):
            first = len(names)
            names += part.origins.pieces
            if part.source in self.sources:
                yield number, first, part


class Scattered(Frozen):
    """A group's keys, in a section for each bucket. `own` is whatever it keeps for itself, and `names` its pieces."""

    file: File
    names: File
    own: File | None = None


class Routed(Frozen):
    """Rows in a section for each group."""

    file: File


def rows_of(row: Row, count: int, **columns: Any) -> Array:
    rows = np.zeros(count, row)
    for name, values in columns.items():
        rows[name] = values
    return rows


def joined_rows(row: Row, runs: Sequence[Array]) -> Array:
    """As bytes, since numpy would copy records column by column."""
    raw = np.dtype((np.void, row.itemsize))
    return np.concatenate([np.empty(0, raw), *(run.view(raw) for run in runs)]).view(row)


def origins_in(part: Part, first_piece: int, records: Array, store: Store) -> dict[str, Array]:
    origins = store.read_arrays(part.origins.file)
    return {"piece": first_piece + origins["piece"][records], "line": origins["line"][records]}


def scatter(store: Store, rows: Array, buckets: int) -> File:
    """There is a power of two of `buckets`, so a key's low bits choose one."""
    return keep_sections(store, rows, rows["key"].astype(np.min_scalar_type(buckets)) & buckets - 1, buckets)


def collect(store: Store, files: Sequence[File], section: int, row: Row) -> tuple[Array, Array]:
    """One section of every file, joined, and the number of the file that each row is from."""
    runs = [read_section(store, file, section, row) for file in files]
    return joined_rows(row, runs), np.repeat(np.arange(len(runs), dtype=np.uint32), list(map(len, runs)))


def run_starts(*keys: Array) -> Array:
    """For each row of some sorted columns, the first row that is equal to it in all."""
    is_first = np.ones(len(keys[0]), bool)
    is_first[1:] = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    return np.maximum.accumulate(np.where(is_first, np.arange(len(is_first)), 0))


def repeated_keys(keys: Array) -> Array:
    """The rows whose key another row has too, rising. Nearly all keys are alone, so this spares sorting rows."""
    ordered = np.sort(keys)
    repeated = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])
    if not len(repeated):
        return np.zeros(0, np.int64)
    sieve = np.zeros(1 << 24, bool)
    sieve[repeated >> np.uint64(40)] = True
    likely = np.flatnonzero(sieve[keys >> np.uint64(40)])
    found: Array = likely[np.isin(keys[likely], repeated)]
    return found


class Findings(Frozen):
    """What an operator found in a group, and what the records that it drops are `copies` of."""

    copies: Copies | None = None

    def by_part(self, parts: int, store: Store) -> Iterator[Any]:
        raise NotImplementedError


class FoundRows(Findings):
    """A file of columns, sorted by the one named `part`. If groups were joined, this one starts at `first_part`."""

    file: File
    first_part: int = 0

    def from_part(self, first: int) -> "FoundRows":
        copies = self.copies and self.copies.model_copy(update={"part": first})
        return self.model_copy(update={"first_part": first, "copies": copies})

    def by_part(self, parts: int, store: Store) -> Iterator[dict[str, Array] | None]:
        """The other columns for each part. They are None where `plan` has only guessed them."""
        if self.file.size < 0:
            yield from [None] * parts
            return
        columns = store.read_arrays(self.file)
        bounds = np.searchsorted(columns.pop("part"), self.first_part + np.arange(parts + 1)).tolist()
        for start, stop in pairwise(bounds):
            yield {name: column[start:stop] for name, column in columns.items()}


def keep_drops(store: Store, reason: str, rows: Array, names: Sequence[File], value: Array | None = None) -> FoundRows:
    """The findings for some rows of DROP. `names` has each group's, and is read only where needed."""
    order = np.lexsort((rows["record"], rows["part"]))
    rows, records = rows[order], {name: rows[name][order] for name, _ in RECORD}
    known: dict[str, int] = {}
    name, line = np.zeros(len(rows), np.uint32), rows["line"].astype(np.int64)
    for group in np.unique(rows["group"]).tolist():
        pieces: Any = store.read_json(names[group])
        used, among = np.unique(rows["piece"][here := rows["group"] == group], return_inverse=True)
        name[here] = np.array([known.setdefault(pieces[at][0], len(known)) for at in used.tolist()])[among]
        line[here] += np.array([pieces[at][1] for at in used.tolist()])[among]
    details = store.keep_arrays(**records, name=name, line=line, **({} if value is None else {"value": value[order]}))
    copies = Copies(reason=reason, file=details, names=store.keep_json(list(known)))
    return FoundRows(file=store.keep_arrays(**records), copies=copies if len(rows) else None)
