"""The rounds of `near_dedup` in which candidate pairs are checked, and it is settled which records stay.

Records have a rank: those held out come first, and then all are in the corpus's order. A record is paired with the
best of those that share each of its bands, its *leaders*. It is dropped if it is like a leader that is itself kept.

1. `Answer`: each group sends the signatures of its leaders to the groups that have asked for them.
2. `Verify`: each group keeps, as *links*, the pairs whose signatures agree enough.
3. `Settle`: one step follows the links of the leaders that have any. They are few, and only they can form chains.
4. `ListNearCopies`: each group gives every record its best leader that was kept.
"""

import numpy as np
from pydantic import SkipValidation

from tokenmill.core.frozen import Frozen
from tokenmill.core.kernels import kernel
from tokenmill.core.ragged import Array
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.sections import keep_sections
from tokenmill.core.storage.store import Store
from tokenmill.engine import exchange
from tokenmill.engine.exchange import DROP, ORIGIN, RECORD, Bookkeeping, FoundRows, Routed
from tokenmill.operators.comparing import Collecting
from tokenmill.operators.minhash import HASHES, similarities

PAIR = np.dtype([("rank", "<i8"), ("leader", "<i8"), ("asks", "?")])
"""For the record's group; or if it `asks`, for the leader's, and then the rank is only that of the asking group."""
_ANSWER = np.dtype([("leader", "<i8"), *ORIGIN, ("signature", "<u2", HASHES)])
_SIGNATURES_AT_ONCE = 1 << 16


def rank_of(in_train: Array, group: Array | int, number: Array) -> Array:
    """`number` counts a group's candidates."""
    ranks: Array = in_train.astype(np.int64) << 62 | np.asarray(group, np.int64) << 32 | number
    return ranks


def group_in(ranks: Array) -> Array:
    return ranks >> 32 & (1 << 30) - 1


def _number_in(ranks: Array) -> Array:
    return ranks & 0xFFFFFFFF


def distinct_pairs(first: Array, second: Array) -> tuple[Array, Array]:
    """Each pair once, in rising order."""
    order = np.lexsort((second, first))
    first, second = first[order], second[order]
    is_new = exchange.run_starts(first, second) == np.arange(len(order))
    return first[is_new], second[is_new]


class Answer(Collecting[Routed]):
    version = 1
    result = Routed

    groups: int

    def run(self, store: Store) -> Routed:
        pairs = self.collect(store, PAIR)[0]
        askers, leaders = distinct_pairs(group_in(pairs["rank"][pairs["asks"]]), pairs["leader"][pairs["asks"]])
        own, numbers = self.read_own(store), _number_in(leaders)
        columns = {name: own[name][numbers] for name, _ in ORIGIN}
        answers = exchange.rows_of(_ANSWER, len(leaders), leader=leaders, **columns)
        for first in range(0, len(answers), _SIGNATURES_AT_ONCE):
            some = slice(first, first + _SIGNATURES_AT_ONCE)
            answers["signature"][some] = own["signatures"][own["kind"][numbers[some]]]
        return Routed(file=keep_sections(store, answers, askers, self.groups))

    def guess(self, store: Store) -> Routed:
        return Routed(file=self.unknown_file())


class Links(Frozen):
    """A group's links, in order of rank and leader. Those of records that are leaders too are also `onward`."""

    file: File
    onward: File


class Verify(Collecting[Links]):
    version = 1
    result = Links

    answers: SkipValidation[tuple[File, ...]]
    threshold: float

    def run(self, store: Store) -> Links:
        pairs, own = self.collect(store, PAIR)[0], self.read_own(store)
        ranks, leaders = distinct_pairs(pairs["rank"][~pairs["asks"]], pairs["leader"][~pairs["asks"]])
        answers = exchange.collect(store, self.answers, self.number, _ANSWER)[0]
        order = np.argsort(answers["leader"])
        answer = order[np.searchsorted(answers["leader"][order], leaders)]
        theirs = np.ascontiguousarray(answers["signature"])
        similarity = similarities(own["signatures"], own["kind"][_number_in(ranks)], theirs, answer)
        alike = similarity >= self.threshold
        links = {"rank": ranks[alike], "leader": leaders[alike], "similarity": similarity[alike]}
        links |= {name: answers[name][answer[alike]] for name, _ in ORIGIN}
        leads = np.isin(links["rank"], pairs["leader"][pairs["asks"]])
        onward = store.keep_arrays(rank=links["rank"][leads], leader=links["leader"][leads])
        return Links(file=store.keep_arrays(**links), onward=onward)

    def guess(self, store: Store) -> Links:
        return Links(file=self.unknown_file(), onward=self.unknown_file())


class Settle(Bookkeeping[Routed]):
    """Its file has the ranks of the leaders that are dropped."""

    version = 1
    result = Routed

    onward: SkipValidation[tuple[File, ...]]

    def run(self, store: Store) -> Routed:
        files = list(map(store.read_arrays, self.onward))
        ranks, leaders = (np.concatenate([file[name] for file in files]) for name in ("rank", "leader"))
        known, numbers = np.unique(np.concatenate(distinct_pairs(ranks, leaders)), return_inverse=True)
        dropped = np.zeros(len(known), bool)
        _follow(numbers[: len(ranks)], numbers[len(ranks) :], dropped)
        return Routed(file=store.keep_arrays(dropped=known[dropped]))

    def guess(self, store: Store) -> Routed:
        return Routed(file=self.unknown_file())


@kernel
def _follow(records: Array, leaders: Array, dropped: Array) -> None:
    """The records rise, and a leader is before its record, so its fate is known by then."""
    for link in range(len(records)):
        if not dropped[leaders[link]]:
            dropped[records[link]] = True


class ListNearCopies(Bookkeeping[FoundRows]):
    version = 1
    result = FoundRows

    number: int
    own: File
    links: File
    settled: File
    reason: str
    names: SkipValidation[tuple[File, ...]]

    def run(self, store: Store) -> FoundRows:
        own, links = store.read_arrays(self.own), store.read_arrays(self.links)
        usable = np.flatnonzero(~np.isin(links["leader"], store.read_arrays(self.settled)["dropped"]))
        best = usable[np.unique(links["rank"][usable], return_index=True)[1]]
        # Each kind of signature has one keeper: its first record, unless a link leads on from that.
        keepers = {name: own[name][own["first"]] for name, _ in ORIGIN}
        keepers |= {"group": np.full(len(own["first"]), self.number), "similarity": np.ones(len(own["first"]))}
        linked = own["kind"][_number_in(links["rank"][best])]
        for name, column in keepers.items():
            column[linked] = group_in(links["leader"][best]) if name == "group" else links[name][best]
        is_dropped = np.ones(len(own["kind"]), bool)
        is_dropped[np.delete(own["first"], linked)] = False
        columns = {name: column[own["kind"][is_dropped]] for name, column in keepers.items()}
        similarity = columns.pop("similarity")
        columns |= {name: own[name][is_dropped] for name, _ in RECORD}
        drops = exchange.rows_of(DROP, len(similarity), **columns)
        return exchange.keep_drops(store, self.reason, drops, self.names, similarity)

    def guess(self, store: Store) -> FoundRows:
        return FoundRows(file=self.unknown_file())
