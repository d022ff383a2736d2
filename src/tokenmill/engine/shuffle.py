"""The shuffle: the one way in which records of different parts meet. Its rows are numpy records.

1. `partition`: each part gives rows that have a `key`. The keys are divided into buckets.
2. `reduce`: a step for each bucket sees all the rows with those keys, and gives rows that are addressed to a `part`.
3. `route_back`: each part receives the rows that are addressed to it.

An algorithm that needs more rounds can `forward` rows from part to part in between, or `repartition` them by new keys.

A *sender* is a run of consecutive parts: a group, or in a small build several. No step holds more than one sender's
rows or one bucket's. `exchange.py` has how they travel, and `increment.py` how a later build spares most of the work.

A whole shuffle has a receipt, which names its first round and its last rows. The next build needs nothing else, so `gc`
removes the rounds between.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, Generic, TypeVar

import numpy as np
from pydantic import InstanceOf, SkipValidation

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store, files_in
from tokenmill.engine.delivery import Deliveries, Delivery, Directory, Gathered, ListParts, Opened, Sender, name_origins
from tokenmill.engine.exchange import (
    Buckets,
    FileList,
    Holders,
    Inbox,
    KeyRanges,
    Outbox,
    Receivers,
    RowType,
    Sections,
    Sent,
    ShuffleStep,
    exchange,
    join_rows,
    send,
)
from tokenmill.engine.group import Collection, Group
from tokenmill.engine.increment import Change, Ending, Stretch, narrow, read_stretches
from tokenmill.engine.journal import Outcome
from tokenmill.engine.keys import key_of
from tokenmill.engine.part import RECORDS, Part
from tokenmill.engine.runner import Runner
from tokenmill.engine.step import R

B = TypeVar("B", bound=Opened)

KEYS_PER_TASK = 4_000_000
_VERSION = 1
"""Of a whole shuffle's receipt. Raise it with the version of any of its steps."""


class _Finished(Frozen):
    """A whole shuffle's result, with the counts of its `steps` and of those that `ran`."""

    ending: Ending
    steps: int
    ran: int


class _Latest(Frozen):
    """The `key` of the shuffle that an output had last, in one place of its recipe."""

    key: str


class Shuffle(Generic[B]):
    """One shuffle of all the parts. `run` calls an algorithm, whose calls of the other methods are its rounds.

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
        self._run, self._count_keys, self._label = run, count_keys, label
        self._groups = list(parts.groups())
        keys = [count_keys(Counter(group.totals)) for group in self._groups]
        joined = self._groups if run.is_large else _joined(self._groups, keys, run.store)
        self._senders = [Sender(group, open_part) for group in joined]
        self._counts = tuple(sender.group.count for sender in self._senders)
        self._holders = Holders(np.array([0, *accumulate(self._counts[:-1])], np.uint32))
        self._keys, self._buckets = sum(keys), _buckets_for(sum(keys))
        self._last: Ending | None = None
        self._kept: Sequence[tuple[Stretch, ...]] = [()] * len(self._senders)
        self._counted: Sent = ()
        self._lasting: list[Outcome] = []

    def run(self, algorithm: Callable[["Shuffle[B]"], Ending], place: str) -> Collection[Delivery]:
        """A delivery for each part, to be opened with the step `Receive`.

        It starts from the output's last shuffle at this `place` in the recipe, but no byte that is received shows that.
        """
        store, journal = self._run.store, self._run.journal
        key = key_of(_VERSION, algorithm, self._senders, self._buckets)
        pointer = key_of(_VERSION, algorithm, place, store.output.url)
        latest = _Latest.model_validate(receipt.result) if (receipt := store.get(pointer)) else None
        if not (finished := self._finished(key)):
            last = self._finished(latest.key) if latest else None
            self._last = last.ending if last else None
            first = len(journal.outcomes)
            ending = algorithm(self)
            rounds, journal.outcomes[first:] = journal.outcomes[first:], []
            steps, ran = sum(one.steps for one in rounds), sum(one.ran for one in rounds)
            finished = _Finished(ending=ending, steps=steps, ran=ran)
            lasting = store.put_keys(sorted({outcome.key for outcome in self._lasting}))
            store.set(key, finished, steps=lasting, run_id=self._run.run_id, stage=ShuffleStep.stage)
        if latest != _Latest(key=key):
            store.set(pointer, _Latest(key=key))
        whole = Outcome(ShuffleStep.stage, key, self._label, (), True, finished.steps, finished.ran)
        journal.add([whole, whole._replace(key=pointer, steps=0, ran=0)])
        return Collection(list(self._deliveries(finished.ending)), store)

    def _finished(self, key: str) -> _Finished | None:
        """The shuffle with this key, if its last rows are all there. If another run did it, no step counts as run."""
        store = self._run.store
        if not (receipt := store.get(key)):
            return None
        finished = _Finished.model_validate(receipt.result)
        if not all(map(store.has, set(files_in(finished)))):
            return None
        return finished if receipt.run_id == self._run.run_id else finished.model_copy(update={"ran": 0})

    def _deliveries(self, ending: Ending) -> Iterator[Group[Delivery]]:
        groups = iter(self._groups)
        for count, gathered in zip(ending.counts, ending.gathered, strict=True):
            made_by, start = self._run.lineage.behind(gathered), 0
            while start < count:
                group = next(groups)
                held = Deliveries(Delivery(gathered, start, ending.row_type), group.count)
                yield Group(group.label, group.count, Delivery, held=held, made_by=made_by)
                start += group.count

    def partition(self, work: Callable[[B], Array], row_type: RowType, *, by_key: bool = False) -> Sent:
        """Have each part send rows to the buckets of their `key`. Their field `part` is filled in here.

        If the last build has left enough, only the rows are given that must be compared again. `by_key` says that a
        cluster is the rows with one key, and has that as its number. Otherwise it is whole records.
        """
        run, first = self._run, len(self._run.journal.outcomes)
        results, written, outbox = self._partition(work, row_type)
        keys = exchange(run, written, outbox, row_type, self._label)
        self._lasting = run.journal.outcomes[first:]
        listing = ListParts(label=f"{self._label}: parts", listings=FileList(tuple(one.listing for one in results)))
        (self._directory,) = run.parallel([listing], light=True)
        if not (change := self._change()):
            self._counted = keys
            return keys
        with_new = np.flatnonzero(np.logical_or.reduceat(change.is_new, self._holders.first_parts)).tolist()
        new_keys = exchange(run, written.some(with_new), outbox, row_type, self._label)
        self._senders, old = narrow(
            run, change, self._senders, self._holders, keys=keys, new_keys=new_keys, by_key=by_key, label=self._label
        )
        self._kept = change.kept
        old_keys = old if by_key else self._count_keys({RECORDS: old})
        self._buckets = _buckets_for(self._keys * change.is_new.mean() + old_keys)
        _, written, outbox = self._partition(work, row_type)
        return exchange(run, written, outbox, row_type, self._label)

    def _change(self) -> Change | None:
        store, ids = self._run.store, self._directory.ids
        is_known = store.has(ids)  # in a dry run it may be a placeholder
        return Change.since(self._last, ids, self._counts, store) if self._last and is_known else None

    def _partition(self, work: Callable[[B], Array], row_type: RowType) -> tuple[list["Listed"], FileList, Outbox]:
        """A sender numbers its parts from 0, so that a new part changes no other sender's file."""
        outbox = Outbox.between(len(self._senders), self._buckets)
        steps = (
            Partition(**self._at(sender, "keys"), work=work, row_type=row_type, outbox=outbox)
            for sender in self._senders
        )
        results = list(self._run.parallel(steps, count=len(self._senders)))
        return results, FileList(tuple(one.file for one in results), tuple(self._holders.first_parts.tolist())), outbox

    def reduce(self, work: Callable[[Array], Array], row_type: RowType, sent: Sent) -> Sent:
        """Give each bucket's rows to a function, in the corpus's order. What it returns is sent to parts."""
        kind, outbox = Reduce if sent is self._counted else ReduceAgain, Outbox.between(len(sent), self._holders)
        label = f"{self._label}: {_name_of(work)} in bucket"
        steps = (
            kind(label=f"{label} {number} of {len(sent)}", work=work, row_type=row_type, inbox=inbox, outbox=outbox)
            for number, inbox in enumerate(sent, 1)
        )
        return send(self._run, steps, len(sent), outbox, row_type, self._label)

    def forward(self, work: Callable[..., Array], row_type: RowType, *sent: Sent) -> Sent:
        """Call `work(opened part, *rows)` at each part that has been sent rows in any of these rounds.

        What it returns is sent on to parts.
        """
        return self._forward(work, row_type, sent, self._holders)

    def repartition(self, work: Callable[..., Array], row_type: RowType, *sent: Sent) -> Sent:
        """Like `forward`, but the rows go to the buckets of their `key`, for another `reduce`."""
        return self._forward(work, row_type, sent, self._buckets)

    def repartition_by_range(self, work: Callable[..., Array], row_type: RowType, *sent: Sent) -> Sent:
        """Like `repartition`, but each bucket has a range of the keys, and there are as few as the rows allow."""
        (inbox,) = whole = self._forward(work, row_type, sent, KeyRanges(1))
        count = -(-sum(file.size for file in inbox.files.files) // (row_type.itemsize * KEYS_PER_TASK))
        return whole if count <= 1 else self._forward(work, row_type, sent, KeyRanges(count))

    def _forward(self, work: Callable[..., Array], row_type: RowType, sent: Sequence[Sent], to: Receivers) -> Sent:
        count = len(self._senders)
        outbox = Outbox.between(count, to)
        steps = (
            Forward(**self._receiving(number, _name_of(work), sent), work=work, row_type=row_type, outbox=outbox)
            for number in range(count)
        )
        return send(self._run, steps, count, outbox, row_type, self._label)

    def sweep(self, work: Callable[[Array, int], Array], sent: Sent, *, downwards: bool = False) -> Sent:
        """Call `work(rows, least key)` for one range of keys after another. What it returns is sent to ranges too.

        A range gets the rows that were `sent` to it, and those that the ranges before it have sent.
        """
        ranges, row_type, written = KeyRanges(len(sent)), sent[0].row_type, list[File]()
        for number in sorted(range(len(sent)), reverse=downwards):
            step = Sweep(
                label=f"{self._label}: {_name_of(work)} in range {number + 1} of {len(sent)}",
                work=work,
                least_key=ranges.start_of(number),
                inboxes=(sent[number], Inbox(FileList(tuple(written)), number, row_type)),
                outbox=Outbox(ranges, 0, len(sent)),
            )
            written.append(self._run.in_task(step).file)
        return [Inbox(FileList(tuple(written)), number, row_type) for number in range(len(sent))]

    def route_back(self, row_type: RowType, *sent: Sent, work: Callable[..., Array] | None = None) -> Ending:
        """The last round, whose rows have the fields of RECORD and CLUSTER.

        A part gets the rows of one round as they are, or else what `work`, called as in `forward`, makes of them.
        """
        steps = (
            Gather(
                **self._receiving(number, "results", sent),
                work=work,
                row_type=row_type,
                directory=self._directory,
                kept=kept,
            )
            for number, kept in enumerate(self._kept)
        )
        gathered = tuple(self._run.parallel(steps, count=len(self._senders)))
        fields = tuple((name, row_type[name].str) for name in row_type.names or ())
        return Ending(ids=self._directory.ids, counts=self._counts, gathered=gathered, fields=fields)

    def _at(self, sender: Sender, what: str) -> dict[str, Any]:
        return {"label": f"{self._label}: {what} of {sender.group.label}", "sender": sender, "group": sender.group}

    def _receiving(self, number: int, what: str, sent: Sequence[Sent]) -> dict[str, Any]:
        own = {"first_part": int(self._holders.first_parts[number]), "inboxes": [inboxes[number] for inboxes in sent]}
        return self._at(self._senders[number], what) | own


def _buckets_for(keys: float) -> Buckets:
    """A power of two, which seldom changes as a corpus grows."""
    return Buckets(1 << (max(int(keys) - 1, 0) // KEYS_PER_TASK).bit_length())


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


class SenderStep(ShuffleStep[R]):
    unkeyed = frozenset({"group"})

    sender: InstanceOf[Sender]
    group: InstanceOf[Group]  # type: ignore[type-arg]
    """The sender's, by which the runner knows which tasks came before."""
    row_type: InstanceOf[np.dtype]


class Listed(Sections):
    """A file of sections, and a JSON list with each part's id and the names of its pieces."""

    listing: File


class Partition(SenderStep[Listed]):
    version = 2
    result = Listed

    work: SkipValidation[Callable[[Any], Array]]
    outbox: InstanceOf[Outbox]

    def run(self, store: Store) -> Listed:
        listing, scope = [], self.sender.read_scope(store)

        def runs() -> Iterator[Array]:
            for position, part, opened in self.sender.opened(store):
                listing.append([key_of(opened or part.origins), [name for name, _ in part.origins.pieces]])
                if opened is not None:
                    rows = self.work(opened)
                    rows["part"] = position
                    yield scope.sent_of(rows, position)

        return Listed(file=self.outbox.put(runs(), store).file, listing=store.put_json(listing))


class Reduce(ShuffleStep[Sections]):
    version = 1
    result = Sections
    counted = True

    work: SkipValidation[Callable[[Array], Array]]
    row_type: InstanceOf[np.dtype]
    inbox: InstanceOf[Inbox]
    outbox: InstanceOf[Outbox]

    def run(self, store: Store) -> Sections:
        return self.outbox.put([self.work(self.inbox.read(store))], store)


class ReduceAgain(Reduce):
    counted = False


class Sweep(ShuffleStep[Sections]):
    version = 1
    result = Sections

    work: SkipValidation[Callable[[Array, int], Array]]
    least_key: int
    inboxes: tuple[InstanceOf[Inbox], ...]
    outbox: InstanceOf[Outbox]

    def run(self, store: Store) -> Sections:
        rows = join_rows(self.inboxes[0].row_type, [inbox.read(store) for inbox in self.inboxes])
        return self.outbox.put([self.work(rows, self.least_key)], store)


class ReceivingStep(SenderStep[R]):
    """A step of a sender, which reads the rows that some rounds have sent to its parts."""

    first_part: int
    inboxes: tuple[InstanceOf[Inbox], ...]

    def apply(self, work: Callable[..., Array], store: Store) -> Iterator[Array]:
        """What a function returns for each part that has been sent any rows."""
        rounds = [self._by_part(inbox.read(store)) for inbox in self.inboxes]
        nothing = [np.empty(0, inbox.row_type) for inbox in self.inboxes]
        positions = sorted({position for by_part in rounds for position in by_part})
        for position, _, opened in self.sender.opened(store, positions):
            yield work(opened, *(by_part.get(position, empty) for by_part, empty in zip(rounds, nothing, strict=True)))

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


class Gather(ReceivingStep[Gathered]):
    """Joins a sender's last rows with those that are `kept` from the last build, for records outside the scope."""

    version = 2
    result = Gathered

    work: SkipValidation[Callable[..., Array] | None]
    directory: Directory
    kept: tuple[InstanceOf[Stretch], ...]

    def run(self, store: Store) -> Gathered:
        rows = join_rows(
            self.row_type, list(self.apply(self.work, store)) if self.work else [self.inboxes[0].read(store)]
        )
        rows["part"] -= self.first_part
        runs = [(rows, name_origins(rows, self.directory, store))]
        scope = self.sender.read_scope(store)
        runs += [(scope.outside(old), names) for old, names in read_stretches(self.kept, store)]
        return Gathered.put(runs, self.group.count, store)
