"""The shuffle: the one way in which records of different parts meet. Its rows are numpy records.

1. `partition`: each part gives rows that have a `key`. The keys are divided into buckets.
2. `reduce`: a step for each bucket sees all the rows with those keys, and gives rows that are addressed to a `part`.
3. `route_back`: each part receives the rows that are addressed to it.

An algorithm that needs more rounds can `forward` rows from part to part in between, or `repartition` them by new keys.

A *sender* is a run of consecutive parts: a group, or in a small build several. No step holds more than one sender's
rows or one bucket's. `exchange.py` has how they travel.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate
from typing import Any, Generic, TypeVar

import numpy as np
from pydantic import InstanceOf, SkipValidation

from tokenmill.core.ragged import Array
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.sections import put_sections, read_section
from tokenmill.core.storage.store import Store
from tokenmill.engine.exchange import (
    Buckets,
    FileList,
    Holders,
    Inbox,
    Outbox,
    Receivers,
    RowType,
    Sections,
    Sent,
    ShuffleStep,
    exchange,
    join_rows,
)
from tokenmill.engine.group import Collection, Group
from tokenmill.engine.keys import key_of
from tokenmill.engine.part import Part, Received
from tokenmill.engine.runner import Runner
from tokenmill.engine.step import R, Step

B = TypeVar("B")

KEYS_PER_TASK = 4_000_000

RECORD = [("part", "<u4"), ("row", "<u4")]
"""The fields that identify a record. Parts are numbered through the whole corpus."""
ORIGIN = [("origin_part", "<u4"), ("origin_file", "<u4"), ("origin_line", "<i8")]
"""The fields that tell a record where another one is from. On the way, `origin_file` is a piece of `origin_part`."""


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
        self._holders = Holders((0, *accumulate(sender.count for sender in self._senders[:-1])))
        # A power of two, which seldom changes as a corpus grows.
        self._buckets = Buckets(1 << (max(int(sum(keys)) - 1, 0) // KEYS_PER_TASK).bit_length())
        self._names = FileList(())
        self._first_round: Sent = ()

    def partition(self, work: Callable[[B], Array], row_type: RowType) -> Sent:
        """Have each part send rows to the buckets of their `key`. Their field `part` is filled in here.

        A sender numbers its parts from 0, so that a new part changes no other sender's file.
        """
        outbox = Outbox.between(len(self._senders), self._buckets)
        steps = (
            Partition(**self._at(sender, "keys"), work=work, row_type=row_type, outbox=outbox)
            for sender in self._senders
        )
        results = list(self._run.parallel(steps, count=len(self._senders)))
        self._names = FileList(tuple(result.names for result in results))
        written = FileList(tuple(result.file for result in results), self._holders.first_parts)
        self._first_round = exchange(self._run, written, outbox, row_type, self._label)
        return self._first_round

    def reduce(self, work: Callable[[Array], Array], row_type: RowType, sent: Sent) -> Sent:
        """Give each bucket's rows to a function, in the corpus's order. What it returns is sent to parts."""
        kind, outbox = Reduce if sent is self._first_round else ReduceAgain, Outbox.between(len(sent), self._holders)
        label = f"{self._label}: {_name_of(work)} in bucket"
        steps = (
            kind(label=f"{label} {number} of {len(sent)}", work=work, row_type=row_type, inbox=inbox, outbox=outbox)
            for number, inbox in enumerate(sent, 1)
        )
        return self._send(steps, len(sent), outbox, row_type)

    def forward(self, work: Callable[..., Array], row_type: RowType, *sent: Sent) -> Sent:
        """Call `work(opened part, *rows)` at each part that has been sent rows in any of these rounds.

        What it returns is sent on to parts.
        """
        return self._forward(work, row_type, sent, self._holders)

    def repartition(self, work: Callable[..., Array], row_type: RowType, *sent: Sent, whole: bool = False) -> Sent:
        """Like `forward`, but the rows go to the buckets of their `key`, for another `reduce`.

        One that must see them `whole` has a single bucket.
        """
        return self._forward(work, row_type, sent, Buckets(1) if whole else self._buckets)

    def _forward(self, work: Callable[..., Array], row_type: RowType, sent: Sequence[Sent], to: Receivers) -> Sent:
        count = len(self._senders)
        outbox = Outbox.between(count, to)
        steps = (
            Forward(**self._receiving(number, _name_of(work), sent), work=work, row_type=row_type, outbox=outbox)
            for number in range(count)
        )
        return self._send(steps, count, outbox, row_type)

    def _send(self, steps: Iterable[Step[Sections]], count: int, outbox: Outbox, row_type: RowType) -> Sent:
        written = FileList(tuple(result.file for result in self._run.parallel(steps, count=count)))
        return exchange(self._run, written, outbox, row_type, self._label)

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
                holders=self._holders,
            )
            for number in range(len(self._senders))
        )
        groups, remaining = [], iter(self._groups)
        for sender, gathered in zip(self._senders, self._run.parallel(steps, count=len(self._senders)), strict=True):
            made_by, start = self._run.lineage.behind(gathered.file), 0
            while start < sender.count:
                group = next(remaining)
                held = _Deliveries(Delivery(gathered.file, gathered.names, start, row_type), group.count)
                groups.append(Group(group.label, group.count, Delivery, held=held, made_by=made_by))
                start += group.count
        return Collection(groups, self._run.store)

    def _at(self, sender: Group[Part], what: str) -> dict[str, Any]:
        return {"label": f"{self._label}: {what} of {sender.label}", "sender": sender, "open_part": self._open_part}

    def _receiving(self, number: int, what: str, sent: Sequence[Sent]) -> dict[str, Any]:
        own = {"first_part": self._holders.first_parts[number], "inboxes": [inboxes[number] for inboxes in sent]}
        return self._at(self._senders[number], what) | own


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


class NamedSections(Sections):
    """A file of sections, and a JSON list with the names of the input files that its rows refer to."""

    names: File


class SenderStep(ShuffleStep[R]):
    sender: InstanceOf[Group]  # type: ignore[type-arg]
    open_part: SkipValidation[Callable[[Part, Store], Any]]
    row_type: InstanceOf[np.dtype]


class Partition(SenderStep[NamedSections]):
    version = 1
    result = NamedSections

    work: SkipValidation[Callable[[Any], Array]]
    outbox: InstanceOf[Outbox]

    def run(self, store: Store) -> NamedSections:
        runs, names = [], []
        for number, part in enumerate(self.sender.items(store)):
            names.append([name for name, _ in part.origins.pieces])
            if (opened := self.open_part(part, store)) is not None:
                runs.append(self.work(opened))
                runs[-1]["part"] = number
        rows = runs[0] if len(runs) == 1 else join_rows(self.row_type, runs)
        runs.clear()
        return NamedSections(file=self.outbox.put(rows, store).file, names=store.put_json(names))


class Reduce(ShuffleStep[Sections]):
    version = 1
    result = Sections
    counted = True

    work: SkipValidation[Callable[[Array], Array]]
    row_type: InstanceOf[np.dtype]
    inbox: InstanceOf[Inbox]
    outbox: InstanceOf[Outbox]

    def run(self, store: Store) -> Sections:
        return self.outbox.put(self.work(self.inbox.read(store)), store)


class ReduceAgain(Reduce):
    counted = False


class ReceivingStep(SenderStep[R]):
    """A step of a sender, which reads the rows that some rounds have sent to its parts."""

    first_part: int
    inboxes: tuple[InstanceOf[Inbox], ...]

    def apply(self, work: Callable[..., Array], store: Store) -> Array:
        """All that a function returns for the parts that have been sent any rows."""
        rounds = [self._by_part(inbox.read(store)) for inbox in self.inboxes]
        positions = sorted({position for by_part in rounds for position in by_part})
        results = []
        for position, part in zip(positions, self.sender.items(store, positions), strict=True):
            nothing = (np.empty(0, inbox.row_type) for inbox in self.inboxes)
            given = [by_part.get(position, empty) for by_part, empty in zip(rounds, nothing, strict=True)]
            results.append(work(self.open_part(part, store), *given))
        return join_rows(self.row_type, results)

    def _by_part(self, rows: Array) -> dict[int, Array]:
        rows = np.take(rows, np.argsort(rows["part"], kind="stable"))
        parts, starts = np.unique(rows["part"], return_index=True)
        return dict(zip((parts - self.first_part).tolist(), np.split(rows, starts[1:]), strict=False))


class Forward(ReceivingStep[Sections]):
    version = 1
    result = Sections

    work: SkipValidation[Callable[..., Array]]
    outbox: InstanceOf[Outbox]

    def run(self, store: Store) -> Sections:
        return self.outbox.put(self.apply(self.work, store), store)


class Gather(ReceivingStep[NamedSections]):
    """Puts a sender's rows in a section for each of its parts, sorted by `row`.

    They are left with no number of a part. So the file stays the same when other parts are added, and the stages after
    the shuffle find their results cached.
    """

    version = 1
    result = NamedSections

    work: SkipValidation[Callable[..., Array] | None]
    names: InstanceOf[FileList]
    holders: InstanceOf[Holders]

    def run(self, store: Store) -> NamedSections:
        rows = self.apply(self.work, store) if self.work else self.inboxes[0].read(store)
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
        first_parts = self.holders.first_parts
        senders = np.searchsorted(first_parts, pieces >> 32, "right") - 1
        positions: dict[str, int] = {}
        position_of_piece = []
        for sender, piece in zip(senders.tolist(), pieces.tolist(), strict=True):
            name = read(self.names.files[sender])[(piece >> 32) - first_parts[sender]][piece & 0xFFFFFFFF]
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
