"""The shuffle: the one way in which records of different parts meet. Its rows are numpy records.

1. `partition`: each part gives rows that have a `key`. The keys are divided into buckets.
2. `reduce`: a step for each bucket sees all the rows with those keys, and gives rows that are addressed to a `part`.
3. `route_back`: each part receives the rows that are addressed to it.

An algorithm that needs more rounds can `forward` rows from part to part in between, or `repartition` them by new keys.

Rows travel in files that have a section for each receiver. A *sender* is a run of consecutive parts: a group, or in a
small build several. So reads grow with senders times buckets, and no step holds more than one sender's rows or one
bucket's.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

import numpy as np
from pydantic import InstanceOf, SkipValidation

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.sections import put_sections, read_section
from tokenmill.core.storage.store import Store
from tokenmill.engine.group import Collection, Group
from tokenmill.engine.keys import key_of
from tokenmill.engine.part import Part, Received
from tokenmill.engine.runner import Runner
from tokenmill.engine.step import R, Step

B = TypeVar("B")

RowType: TypeAlias = np.dtype[np.void]

KEYS_PER_TASK = 4_000_000

RECORD = [("part", "<u4"), ("row", "<u4")]
"""The fields that identify a record. Parts are numbered through the whole corpus."""
ORIGIN = [("origin_part", "<u4"), ("origin_file", "<u4"), ("origin_line", "<i8")]
"""The fields that tell a record where another one is from. On the way, `origin_file` is a piece of `origin_part`."""


def make_rows(row_type: RowType, count: int, **fields: Any) -> Array:
    rows = np.zeros(count, row_type)
    for name, values in fields.items():
        rows[name] = values
    return rows


def join_rows(row_type: RowType, runs: Sequence[Array]) -> Array:
    """They are joined as bytes, since numpy would copy records field by field."""
    raw = np.dtype((np.void, row_type.itemsize))
    return np.concatenate([np.empty(0, raw), *(run.view(raw) for run in runs)]).view(row_type)


@dataclass(frozen=True)
class Sent:
    """The rows of one round, in a file from each step of that round. Every file has so many `sections`.

    `first_parts` is what to add to the part numbers in each file. The first round numbers parts within their sender, so
    that a new part changes no other sender's file.
    """

    files: tuple[File, ...]
    row_type: RowType
    sections: int
    first_parts: tuple[int, ...] = ()

    def key(self) -> str:
        return key_of([file.digest for file in self.files], str(self.row_type), self.first_parts)

    def section(self, number: int, store: Store) -> Array:
        """One receiver's rows, in the order of the files."""
        runs = [read_section(store, file, number, self.row_type) for file in self.files]
        rows = join_rows(self.row_type, runs)
        if any(self.first_parts):
            rows["part"] += np.repeat(np.array(self.first_parts, np.uint32), [len(run) for run in runs])
        return rows


@dataclass(frozen=True)
class Delivery:
    """Where one part's rows are after `route_back`: in section `number` of its sender's file."""

    file: File
    names: File
    number: int
    row_type: RowType

    def key(self) -> str:
        return key_of(self.file.digest, self.names.digest, self.number)


class Shuffle(Generic[B]):
    """One shuffle of all the parts. Its methods run the rounds, and wait for them.

    The functions that work at a part are given what `open_part` makes of it. A part for which that is None sends
    nothing. All the functions are in cache keys, so they should be methods of an object whose `key` has a version.
    `count_keys` says about how many keys the parts with some totals will send. Tasks are named after the `label`.
    """

    def __init__(
        self,
        run: Runner,
        parts: Collection[Any],
        open_part: Callable[[Part, Store], B | None],
        count_keys: Callable[[Mapping[str, int]], float],
        label: str,
    ) -> None:
        self._run, self._open_part, self._label = run, open_part, label
        self._groups = list(parts.groups())
        keys = [count_keys(Counter(group.totals)) for group in self._groups]
        self._senders = self._groups if run.is_large else list(_joined(self._groups, keys, run.store))
        self._first_parts = (0, *accumulate(sender.count for sender in self._senders[:-1]))
        # A power of two, which seldom changes as a corpus grows.
        self._buckets = 1 << (max(int(sum(keys)) - 1, 0) // KEYS_PER_TASK).bit_length()
        self._names: tuple[File, ...] = ()

    def partition(self, work: Callable[[B], Array], row_type: RowType) -> Sent:
        """Have each part send rows to the buckets of their `key`. Their field `part` is filled in here."""
        steps = (
            Partition(**self._at(sender, "keys"), work=work, row_type=row_type, buckets=self._buckets)
            for sender in self._senders
        )
        results = list(self._run.parallel(steps))
        self._names = tuple(result.names for result in results)
        return Sent(tuple(result.file for result in results), row_type, self._buckets, self._first_parts)

    def reduce(self, work: Callable[[Array], Array], row_type: RowType, sent: Sent) -> Sent:
        """Give each bucket's rows to a function, in the corpus's order. What it returns is sent to parts."""
        kind = Reduce if sent.first_parts else ReduceAgain
        steps = (
            kind(
                label=f"{self._label}: {_name_of(work)} in bucket {bucket + 1} of {sent.sections}",
                work=work,
                row_type=row_type,
                sent=sent,
                bucket=bucket,
                first_parts=self._first_parts,
            )
            for bucket in range(sent.sections)
        )
        return Sent(tuple(result.file for result in self._run.parallel(steps)), row_type, len(self._senders))

    def forward(self, work: Callable[..., Array], row_type: RowType, *sent: Sent) -> Sent:
        """Call `work(opened part, *rows)` at each part that has been sent rows in any of these rounds.

        What it returns is sent on to parts.
        """
        own = {"work": work, "row_type": row_type, "first_parts": self._first_parts}
        steps = (Forward(**self._receiving(at, _name_of(work), sent), **own) for at in range(len(self._senders)))
        return Sent(tuple(result.file for result in self._run.parallel(steps)), row_type, len(self._senders))

    def repartition(self, work: Callable[..., Array], row_type: RowType, *sent: Sent, whole: bool = False) -> Sent:
        """Like `forward`, but the rows go to the buckets of their `key`, for another `reduce`.

        One that must see them `whole` has a single bucket.
        """
        buckets = 1 if whole else self._buckets
        own = {"work": work, "row_type": row_type, "buckets": buckets}
        steps = (Repartition(**self._receiving(at, _name_of(work), sent), **own) for at in range(len(self._senders)))
        return Sent(tuple(result.file for result in self._run.parallel(steps)), row_type, buckets)

    def route_back(
        self, row_type: RowType, *sent: Sent, work: Callable[..., Array] | None = None
    ) -> Collection[Delivery]:
        """The end of the shuffle: a delivery for each part, to be opened with the step `Receive`.

        A part gets the rows of one round as they are, or else what `work`, called as in `forward`, makes of them.
        """
        steps = (
            Gather(
                **self._receiving(number, "results", sent),
                work=work,
                row_type=row_type,
                names=self._names,
                first_parts=self._first_parts,
            )
            for number in range(len(self._senders))
        )
        groups, remaining = [], iter(self._groups)
        for sender, gathered in zip(self._senders, self._run.parallel(steps), strict=True):
            made_by, start = self._run.lineage.behind(gathered.file), 0
            while start < sender.count:
                group = next(remaining)
                held = _Deliveries(Delivery(gathered.file, gathered.names, start, row_type), group.count)
                groups.append(Group(group.label, group.count, Delivery, held=held, made_by=made_by))
                start += group.count
        return Collection(groups, self._run.store)

    def _at(self, sender: Group[Part], what: str) -> dict[str, Any]:
        return {"label": f"{self._label}: {what} of {sender.label}", "sender": sender, "open_part": self._open_part}

    def _receiving(self, number: int, what: str, sent: tuple[Sent, ...]) -> dict[str, Any]:
        place = {"number": number, "first_part": self._first_parts[number]}
        return self._at(self._senders[number], what) | place | {"sent": sent}


def _name_of(work: Callable[..., Any]) -> str:
    return work.__name__.strip("_").replace("_", " ")


def _joined(groups: Sequence[Group[Part]], keys: Sequence[float], store: Store) -> Iterator[Group[Part]]:
    """A small build's groups, joined into as few senders as one task's share of keys allows."""
    runs: list[list[Group[Part]]] = []
    room = 0.0
    for group, count in zip(groups, keys, strict=True):
        if count > room or not runs:
            runs.append([])
            room = KEYS_PER_TASK
        runs[-1].append(group)
        room -= count
    for run in runs:
        sender = Group.holding([part for group in run for part in group.items(store)])
        yield replace(sender, made_by=frozenset[str]().union(*(group.made_by for group in run)))


@dataclass(frozen=True)
class _Deliveries:
    """The deliveries of `count` consecutive parts. They are made only where a task needs them."""

    first: Delivery
    count: int

    def __iter__(self) -> Iterator[Delivery]:
        return (replace(self.first, number=self.first.number + position) for position in range(self.count))

    def key(self) -> str:
        return key_of(self.first, self.count)


class Sections(Frozen):
    file: File


class NamedSections(Sections):
    """A file of sections, and a JSON list with the names of the input files that its rows refer to."""

    names: File


class ShuffleStep(Step[R]):
    """A step of a shuffle. Users see them as the stage `dedup`, and only the first `reduce` is counted."""

    stage = "dedup"
    cheap = True
    counted: ClassVar[bool] = False

    def keyed(self) -> dict[str, Any]:
        own = {name: value for name, value in self if name not in Step.model_fields}
        return {name: str(value) if name == "row_type" else key_of(value) for name, value in own.items()}


class SenderStep(ShuffleStep[R]):
    sender: InstanceOf[Group]  # type: ignore[type-arg]
    open_part: SkipValidation[Callable[[Part, Store], Any]]
    row_type: InstanceOf[np.dtype]


class Partition(SenderStep[NamedSections]):
    version = 1
    result = NamedSections

    work: SkipValidation[Callable[[Any], Array]]
    buckets: int

    def run(self, store: Store) -> NamedSections:
        runs, names = [], []
        for number, part in enumerate(self.sender.items(store)):
            names.append([name for name, _ in part.origins.pieces])
            if (opened := self.open_part(part, store)) is not None:
                runs.append(self.work(opened))
                runs[-1]["part"] = number
        rows = runs[0] if len(runs) == 1 else join_rows(self.row_type, runs)
        runs.clear()
        return NamedSections(file=_put_in_buckets(rows, self.buckets, store), names=store.put_json(names))


def _put_in_buckets(rows: Array, buckets: int, store: Store) -> File:
    """There is a power of two of buckets, so a key's low bits choose one."""
    return put_sections(store, rows, rows["key"].astype(np.min_scalar_type(buckets)) & (buckets - 1), buckets)


class Reduce(ShuffleStep[Sections]):
    version = 1
    result = Sections
    counted = True

    work: SkipValidation[Callable[[Array], Array]]
    row_type: InstanceOf[np.dtype]
    sent: InstanceOf[Sent]
    bucket: int
    first_parts: tuple[int, ...]

    def run(self, store: Store) -> Sections:
        return _send_to_parts(self.work(self.sent.section(self.bucket, store)), self.first_parts, store)


class ReduceAgain(Reduce):
    counted = False


def _send_to_parts(rows: Array, first_parts: Sequence[int], store: Store) -> Sections:
    """`first_parts` has the number of each receiver's first part."""
    receivers = np.searchsorted(first_parts, rows["part"], "right") - 1
    return Sections(file=put_sections(store, rows, receivers, len(first_parts)))


class ReceivingStep(SenderStep[R]):
    """A step of sender `number`, which reads the rows that were `sent` to its parts."""

    number: int
    first_part: int
    sent: tuple[InstanceOf[Sent], ...]

    def apply(self, work: Callable[..., Array], store: Store) -> Array:
        """All that a function returns for the parts that have been sent any rows."""
        rounds = [self._by_part(sent.section(self.number, store)) for sent in self.sent]
        positions = sorted({position for by_part in rounds for position in by_part})
        results = []
        for position, part in zip(positions, self.sender.items(store, positions), strict=True):
            nothing = (np.empty(0, sent.row_type) for sent in self.sent)
            given = [by_part.get(position, empty) for by_part, empty in zip(rounds, nothing, strict=True)]
            results.append(work(self.open_part(part, store), *given))
        return join_rows(self.row_type, results)

    def _by_part(self, rows: Array) -> dict[int, Array]:
        rows = np.take(rows, np.argsort(rows["part"], kind="stable"))
        parts, starts = np.unique(rows["part"], return_index=True)
        return dict(zip((parts - self.first_part).tolist(), np.split(rows, starts[1:]), strict=False))


class Repartition(ReceivingStep[Sections]):
    version = 1
    result = Sections

    work: SkipValidation[Callable[..., Array]]
    buckets: int

    def run(self, store: Store) -> Sections:
        return Sections(file=_put_in_buckets(self.apply(self.work, store), self.buckets, store))


class Forward(ReceivingStep[Sections]):
    version = 1
    result = Sections

    work: SkipValidation[Callable[..., Array]]
    first_parts: tuple[int, ...]

    def run(self, store: Store) -> Sections:
        return _send_to_parts(self.apply(self.work, store), self.first_parts, store)


class Gather(ReceivingStep[NamedSections]):
    """Puts a sender's rows in a section for each of its parts, sorted by `row`.

    They are left with no number of a part. So the file stays the same when other parts are added, and the stages after
    the shuffle find their results cached.
    """

    version = 1
    result = NamedSections

    work: SkipValidation[Callable[..., Array] | None]
    names: SkipValidation[tuple[File, ...]]
    first_parts: tuple[int, ...]

    def run(self, store: Store) -> NamedSections:
        rows = self.apply(self.work, store) if self.work else self.sent[0].section(self.number, store)
        # Sorting by every field makes the order independent of the buckets.
        fields = [name for name in self.row_type.names or () if name not in ("part", "row")]
        rows = np.take(rows, np.lexsort([rows[name] for name in (*fields, "row", "part")]))
        names = self._name_origins(rows, store) if "origin_part" in fields else []
        positions = rows["part"] - self.first_part
        rows["part"] = 0
        return NamedSections(file=put_sections(store, rows, positions, self.sender.count), names=store.put_json(names))

    def _name_origins(self, rows: Array, store: Store) -> list[str]:
        """The files that rows name as origins. Their `origin_file` becomes a position in this list."""
        read: Callable[[File], Any] = cache(store.read_json)
        pieces, piece_of_row = np.unique(
            rows["origin_part"].astype(np.int64) << 32 | rows["origin_file"], return_inverse=True
        )
        senders = np.searchsorted(self.first_parts, pieces >> 32, "right") - 1
        positions: dict[str, int] = {}
        position_of_piece = []
        for sender, piece in zip(senders.tolist(), pieces.tolist(), strict=True):
            name = read(self.names[sender])[(piece >> 32) - self.first_parts[sender]][piece & 0xFFFFFFFF]
            position_of_piece.append(positions.setdefault(name, len(positions)))
        rows["origin_file"] = np.array(position_of_piece, np.uint32)[piece_of_row]
        rows["origin_part"] = 0
        return list(positions)


class Receive(ShuffleStep[Received]):
    """Puts one part's rows in a file of their own, which no change to another part's will alter."""

    version = 1
    result = Received

    delivery: InstanceOf[Delivery]

    def run(self, store: Store) -> Received:
        delivery = self.delivery
        rows = read_section(store, delivery.file, delivery.number, delivery.row_type)
        if not len(rows):
            return Received(count=0, file=None)
        fields = {name: rows[name] for name in delivery.row_type.names or () if name not in ("part", "origin_part")}
        names = delivery.names if "origin_file" in fields else None
        return Received(count=len(rows), file=store.put_arrays(**fields), names=names)
