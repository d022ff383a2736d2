"""What a shuffle need not do again, when most of the parts are those of the last build.

Shared keys connect records into clusters, and what becomes of a record depends only on its cluster. So the rows that
the last shuffle ended with still hold, except in a cluster that gains or loses a record. An edited part counts as one
that was removed and one that is new. Three rounds find the *scope*, which is the records to be compared:

1. Each bucket looks up the new parts' keys among the old ones. An old record that has such a key is *touched*.
2. Each cluster learns whether one of its records was touched, or was in a part that is gone.
3. A sender's scope is its new parts, its touched records, and its records in those clusters.

The shuffle then runs on the scope as if that were the corpus, and the other records keep their rows. So the old keys
are read once, but no old record is compared with another unless something has changed in its cluster.

Where each key is judged by itself, as a line is, a cluster is the rows with one key, and a record may be in many. The
scope is then narrowed `by_key` too.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, starmap
from operator import itemgetter
from typing import Self

import numpy as np
from pydantic import InstanceOf

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, offsets_of
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine.delivery import Gathered, Sender
from tokenmill.engine.exchange import (
    RECORD,
    Buckets,
    Holders,
    Inbox,
    Outbox,
    RowType,
    Sections,
    Sent,
    ShuffleStep,
    is_among,
    join_rows,
    make_rows,
    records_in,
    send,
)
from tokenmill.engine.keys import key_of
from tokenmill.engine.runner import Runner

_MEMBER = np.dtype([("key", "<u8"), *RECORD, ("is_touched", "?")])
"""An old record, with a key of its own or the number of its cluster."""
_ID = "S16"
_SIEVE_BITS_PER_KEY = 6


class Ending(Frozen):
    """What a shuffle ended with: the `ids` of the parts, and for each sender its count of parts and its rows."""

    ids: File
    counts: tuple[int, ...]
    gathered: tuple[Gathered, ...]
    fields: tuple[tuple[str, str], ...]

    @property
    def row_type(self) -> RowType:
        return np.dtype(list(self.fields))


@dataclass(frozen=True)
class Stretch:
    """The last shuffle's rows for `count` consecutive parts of one sender, from its `first` part on.

    Those parts now lie in a sender from its `position` on.
    """

    gathered: Gathered
    row_type: RowType
    first: int
    count: int
    position: int

    def key(self) -> str:
        return key_of(self.gathered, self.first, self.count, self.position)


def read_stretches(stretches: Sequence[Stretch], store: Store) -> Iterator[tuple[Array, list[str]]]:
    """Each one's rows, with the positions that their parts have now, and the names that the rows refer to."""
    gathered = None
    for stretch in stretches:
        if stretch.gathered != gathered:
            gathered = stretch.gathered
            rows, names = gathered.read(stretch.row_type, store)
            parts = np.ascontiguousarray(rows["part"])
        start, stop = np.searchsorted(parts, [stretch.first, stretch.first + stretch.count])
        some = join_rows(stretch.row_type, [rows[start:stop]])
        some["part"] = parts[start:stop] - stretch.first + stretch.position
        yield some, names


@dataclass(frozen=True)
class Change:
    """How the parts differ from the last shuffle's.

    `is_new` has an entry for each part, `kept` the stretches of each sender, and `gone` those of each old sender that
    has lost parts.
    """

    is_new: Array
    kept: list[tuple[Stretch, ...]]
    gone: list[tuple[Stretch, ...]]

    @classmethod
    def since(cls, last: Ending, ids: File, counts: Sequence[int], store: Store) -> Self | None:
        """None if over half of the parts are new, which makes it quicker to compare them all."""
        places = _old_places(np.frombuffer(store.read(last.ids), _ID), np.frombuffer(store.read(ids), _ID))
        if np.count_nonzero(places < 0) > len(places) / 2:
            return None
        firsts = offsets_of(np.array(last.counts))

        def stretches(places: Array) -> tuple[Stretch, ...]:
            """Of some consecutive parts, given their old places."""
            senders = np.searchsorted(firsts, places, "right") - 1
            breaks = np.flatnonzero((np.diff(places) != 1) | (np.diff(senders) != 0)) + 1
            found = []
            for start, stop in pairwise([0, *breaks.tolist(), len(places)]):
                if (sender := senders[start]) >= 0:
                    first = int(places[start] - firsts[sender])
                    found.append(Stretch(last.gathered[sender], last.row_type, first, stop - start, start))
            return tuple(found)

        lost = np.arange(firsts[-1])
        lost[places[places >= 0]] = -1
        kept = map(stretches, np.split(places, np.cumsum(counts)[:-1]))
        return cls(places < 0, list(kept), list(filter(None, map(stretches, np.split(lost, firsts[1:-1])))))


def _old_places(old: Array, new: Array) -> Array:
    """Where each id was among the old ones, or else -1. Order decides verdicts, so one that has lost its own is new."""
    order = np.argsort(old, kind="stable")
    places: Array = order[np.searchsorted(old[order], new).clip(max=len(old) - 1)]
    places[old[places] != new] = -1
    places[1:][places[1:] <= np.maximum.accumulate(places)[:-1]] = -1
    return places


def narrow(
    run: Runner,
    change: Change,
    senders: Sequence[Sender],
    holders: Holders,
    *,
    keys: Sent,
    new_keys: Sent,
    by_key: bool,
    label: str,
) -> tuple[list[Sender], int]:
    """The senders with their scopes, and how many old records those have in all, or `by_key` how many rows.

    `keys` is what all the senders have sent to the buckets, and `new_keys` what those with new parts have.
    """
    count, firsts = len(senders), holders.first_parts.tolist()
    bounds = np.flatnonzero(np.diff(change.is_new, prepend=False, append=False))
    to_holders = Outbox.between(len(keys), holders)
    looking = (
        LookUp(
            label=f"{label}: new keys in bucket {number} of {len(keys)}",
            keys=inbox,
            new_keys=new_inbox,
            new_parts=tuple(bounds.tolist()),
            by_key=by_key,
            outbox=to_holders,
        )
        for number, (inbox, new_inbox) in enumerate(zip(keys, new_keys, strict=True), 1)
    )
    touched = send(run, looking, len(keys), to_holders, _MEMBER, label)

    to_clusters = Outbox.between(count + len(change.gone), Buckets(len(keys)))
    listing = [
        ListMembers(
            label=f"{label}: clusters of {sender.group.label}",
            stretches=kept,
            first_part=first,
            touched=inbox,
            by_key=by_key,
            outbox=to_clusters,
        )
        for sender, kept, first, inbox in zip(senders, change.kept, firsts, touched, strict=True)
    ]
    listing += [
        ListMembers(label=f"{label}: clusters of removed parts", stretches=gone, outbox=to_clusters)
        for gone in change.gone
    ]
    members = send(run, listing, len(listing), to_clusters, _MEMBER, label)
    spreading = (
        Spread(label=f"{label}: changed clusters in bucket {number} of {len(keys)}", inbox=inbox, outbox=to_holders)
        for number, inbox in enumerate(members, 1)
    )
    reached = send(run, spreading, len(keys), to_holders, _MEMBER, label)

    scoping = (
        PutScope(
            label=f"{label}: scope of {sender.group.label}",
            new=tuple(np.flatnonzero(change.is_new[first : first + sender.group.count]).tolist()),
            first_part=first,
            inboxes=inboxes,
            by_key=by_key,
        )
        for sender, first, *inboxes in zip(senders, firsts, touched, reached, strict=True)
    )
    scopes = list(run.parallel(scoping, count=count))
    narrowed = [replace(sender, scope=scope.file) for sender, scope in zip(senders, scopes, strict=True)]
    return narrowed, sum(scope.size for scope in scopes)


class LookUp(ShuffleStep[Sections]):
    """Tells the old records that share a key with a new one. It holds one sender's old keys at a time."""

    version = 1
    result = Sections
    counted = True

    keys: InstanceOf[Inbox]
    new_keys: InstanceOf[Inbox]
    new_parts: tuple[int, ...]
    """Where runs of new parts start and stop, by turns."""
    by_key: bool
    outbox: InstanceOf[Outbox]

    def run(self, store: Store) -> Sections:
        bounds = np.array(self.new_parts, np.uint32)

        def is_new(parts: Array) -> Array:
            return (np.searchsorted(bounds, parts, "right") % 2).astype(bool)

        wanted = [rows["key"][is_new(rows["part"] + first)] for rows, first in self.new_keys.runs(store)]
        new = KeySet(np.concatenate([np.zeros(0, np.uint64), *wanted]))

        def touched(rows: Array, first: int) -> Array:
            rows = np.take(rows, new.find(rows["key"]))
            rows = np.compress(~is_new(rows["part"] + first), rows)
            if not self.by_key:
                rows = np.take(rows, np.unique(records_in(rows), return_index=True)[1])
            return make_rows(_MEMBER, len(rows), key=rows["key"], part=rows["part"] + first, row=rows["row"])

        return self.outbox.put(starmap(touched, self.keys.runs(store) if len(new.keys) else ()), store)


class KeySet:
    """Some random uint64, to be found among many more. A table of their top bits rules out nearly all of those."""

    def __init__(self, keys: Array) -> None:
        self.keys = np.sort(keys)
        bits = min(len(keys).bit_length() + _SIEVE_BITS_PER_KEY, 26)
        self._shift, self._sieve = np.uint64(64 - bits), np.zeros(1 << bits, bool)
        self._sieve[(self.keys >> self._shift).view(np.int64)] = True

    def find(self, keys: Array) -> Array:
        """The positions of those of some keys that are in the set, rising."""
        likely = np.flatnonzero(self._sieve.take((keys >> self._shift).view(np.int64)))
        nearest = np.searchsorted(self.keys, keys[likely]).clip(max=len(self.keys) - 1)
        found: Array = likely[self.keys[nearest] == keys[likely]]
        return found


class ListMembers(ShuffleStep[Sections]):
    """Sends some parts' records to the buckets of their clusters. Without `touched`, the parts are gone."""

    version = 1
    result = Sections

    stretches: tuple[InstanceOf[Stretch], ...]
    first_part: int = 0
    touched: InstanceOf[Inbox] | None = None
    by_key: bool = False
    outbox: InstanceOf[Outbox]

    def run(self, store: Store) -> Sections:
        identify: Callable[[Array], Array] = itemgetter("key") if self.by_key else records_in
        touched = np.sort(identify(self.touched.read(store))) if self.touched else None
        runs = []
        for rows, _ in read_stretches(self.stretches, store):
            parts = rows["part"] + self.first_part
            members = make_rows(_MEMBER, len(rows), key=rows["cluster"], part=parts, row=rows["row"])
            members["is_touched"] = touched is None or is_among(identify(members), touched)
            runs.append(members)
        return self.outbox.put(runs, store)


class Spread(ShuffleStep[Sections]):
    """Tells the other records of each cluster in which one is touched."""

    version = 1
    result = Sections

    inbox: InstanceOf[Inbox]
    outbox: InstanceOf[Outbox]

    def run(self, store: Store) -> Sections:
        members = self.inbox.read(store)
        is_touched = members["is_touched"]
        is_reached = np.isin(members["key"], members["key"][is_touched]) & ~is_touched
        return self.outbox.put([np.compress(is_reached, members)], store)


class StoredScope(Frozen):
    file: File
    size: int


class PutScope(ShuffleStep[StoredScope]):
    version = 1
    result = StoredScope

    new: tuple[int, ...]
    first_part: int
    inboxes: tuple[InstanceOf[Inbox], ...]
    by_key: bool

    def run(self, store: Store) -> StoredScope:
        told = join_rows(_MEMBER, [inbox.read(store) for inbox in self.inboxes])
        records = np.unique(records_in(told)) - (self.first_part << 32)
        keys = {"keys": np.unique(told["key"])} if self.by_key else {}
        file = store.put_arrays(new=np.array(self.new, np.int64), records=records, **keys)
        return StoredScope(file=file, size=len(told if self.by_key else records))
