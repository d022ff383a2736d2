"""`near_dedup`: keeps one of each set of similar texts, by MinHash.

Records have a *rank*: by their precedence, and then in the corpus's order. Going down the ranks, a record is dropped if
it shares a band of its signature with a kept one, and their sketches agree enough. That needs all the records which
shared bands connect, a *cluster*, in one task. So the first rounds of `compare` only find the clusters. The best-ranked
record with a band is its *leader*, a record's *hub* is the best of its leaders, and a cluster's *root* is its best.

Of a part's records with one signature, only the best-ranked takes part. The others are its *twins*, and follow it. So
a page that is copied a million times does not flood one bucket.

`keep` comes between precedence and order, but only among twins and within a cluster: clusters are the same without it.
They are the same without `by` too, since a record gives way to a better precedence across its values.
"""

import unicodedata
from collections.abc import Mapping
from typing import Literal, Self

import numpy as np
from pydantic import Field

from tokenmill.core.blocks import Section
from tokenmill.core.kernels import inlined, kernel
from tokenmill.core.ragged import Array
from tokenmill.engine.exchange import RowType, join_rows, make_rows
from tokenmill.engine.group import Collection
from tokenmill.engine.part import RECORDS
from tokenmill.engine.shuffle import RECORD, Delivery, Shuffle
from tokenmill.operators.base import Context, Operator
from tokenmill.operators.columns import DIALOGUE, TEXT, Batch, Columns, joined, view_of
from tokenmill.operators.comparison import Candidates
from tokenmill.operators.duplicates import minhash
from tokenmill.operators.duplicates.copies import COPY, DropCopies, largest_clusters
from tokenmill.operators.duplicates.runs import distinct_pairs, repeated_keys, run_starts
from tokenmill.operators.evidence import Evidence

_SIGNATURE, _SKETCH = ".signature", ".sketch"
_PLACE = [("origin_file", "<u4"), ("origin_line", "<i8")]

_BAND = np.dtype([("key", "<u8"), *RECORD, ("precedence", "u1"), ("has_twins", "?")])
_PAIR = np.dtype([("part", "<u4"), ("rank", "<i8"), ("leader", "<i8"), ("role", "u1")])
_PAIRED, _FOLLOWED, _HAS_TWINS = range(3)
"""The roles of a row of _PAIR. It tells a record of a leader; or tells a leader that it has followers in the part of
`rank`; or only makes sure that a part with twins is visited at the end."""
_LINK = np.dtype([("key", "u1"), ("hub", "<i8"), ("leader", "<i8")])
_ROOT = np.dtype([("part", "<u4"), ("leader", "<i8"), ("root", "<i8")])
_MEMBER = [
    ("key", "<u8"),
    ("rank", "<i8"),
    *_PLACE,
    ("signature", "<u2", minhash.HASHES),
    ("sketch", "u1", minhash.BINS),
]
_SCATTER = np.uint64(0x9E3779B97F4A7C15)


class Sign(Operator):
    """Gives every record a signature and a sketch, dropped or not, so that no threshold makes it run again."""

    version = 2

    ngram: int
    chats: dict[int, str]
    """The chat fields, by their position in its text. Many conversations share a system message, so it is left out."""
    unicode: str = unicodedata.unidata_version

    def reads(self) -> list[str]:
        return [TEXT, *(view_of(name, DIALOGUE) for name in self.chats.values())]

    def writes(self) -> list[str]:
        return [_SIGNATURE, _SKETCH]

    def compute(self, batch: Batch) -> Columns:
        fields = list(batch.fields)
        for position, name in self.chats.items():
            fields[position] = batch[view_of(name, DIALOGUE)]
        signatures, sketches = minhash.sign(joined(fields), self.ngram)
        return {_SIGNATURE: signatures, _SKETCH: sketches}


class NearDedup(DropCopies):
    version = 2
    passes = 8

    kind: Literal["near_dedup"] = "near_dedup"
    threshold: float = Field(0.8, ge=0.5, le=1)
    ngram: int = Field(5, ge=1, le=100)
    _chats: dict[int, str] = {}

    def resolve(self, context: Context) -> Self:
        resolved = self.model_copy()
        resolved._chats = {context.fields.index(name): name for name in context.fields_of("chat")}
        return resolved

    def helpers(self) -> list[Operator]:
        return [Sign(ngram=self.ngram, chats=self._chats), *super().helpers()]

    @property
    def _member_row(self) -> RowType:
        """A member's `copies` are its twins and itself."""
        class_field = [] if self.by is None else [("class_", "<u8")]
        return np.dtype([*_MEMBER, *self.preference_field, *self.copies_field, *class_field])

    @property
    def _copy_row(self) -> RowType:
        return np.dtype([*COPY, ("value", "<f8"), *self.copies_field])

    def count_keys(self, totals: Mapping[str, int]) -> float:
        return totals[RECORDS] * (minhash.HASHES // minhash.band_width(self.threshold))

    def compare(self, shuffle: Shuffle[Candidates]) -> Collection[Delivery]:
        bands = shuffle.partition(self.bands, _BAND)
        pairs = shuffle.reduce(self.pairs, _PAIR, bands)
        links = shuffle.repartition(self.links, _LINK, pairs, whole=True)
        roots = shuffle.reduce(self.roots, _ROOT, links)
        passed_on = shuffle.forward(self.followed_roots, _ROOT, pairs, roots)
        members = shuffle.repartition(self.members, self._member_row, pairs, passed_on)
        copies = shuffle.reduce(self.copies, self._copy_row, members)
        return shuffle.route_back(self._copy_row, pairs, copies, work=self.with_twins)

    def bands(self, candidates: Candidates) -> Array:
        """A key for each band of each signature."""
        signatures = candidates.read(_SIGNATURE)
        follows = self._first_twins(candidates, signatures)
        is_first = follows == np.arange(len(follows))
        firsts = np.flatnonzero(is_first)
        signatures = signatures if is_first.all() else signatures[firsts]
        bands = minhash.band_keys(signatures, minhash.band_width(self.threshold))
        del signatures  # they are as large as the rows
        rows = np.zeros(bands.shape, _BAND)
        rows["key"], rows["row"] = bands, candidates.rows[firsts, None]
        rows["precedence"] = candidates.precedence[firsts, None]
        rows["has_twins"][:, 0] = np.isin(firsts, follows[~is_first])
        return rows.reshape(-1)

    def pairs(self, rows: Array) -> Array:
        """Pairs each record that shares a band with that band's leader, which may be itself."""
        shared = np.take(rows, repeated_keys(rows["key"]))
        keys, ranks = distinct_pairs(shared["key"], _rank_of(shared))
        ranks, leaders = distinct_pairs(ranks, ranks[run_starts(keys)])
        parts, told = distinct_pairs(_part_in(ranks), leaders)
        with_twins = np.unique(rows["part"][rows["has_twins"]])
        return join_rows(
            _PAIR,
            [
                make_rows(_PAIR, len(ranks), part=_part_in(ranks), rank=ranks, leader=leaders, role=_PAIRED),
                make_rows(_PAIR, len(parts), part=_part_in(told), rank=parts << 32, leader=told, role=_FOLLOWED),
                make_rows(_PAIR, len(with_twins), part=with_twins, role=_HAS_TWINS),
            ],
        )

    def links(self, candidates: Candidates, pairs: Array) -> Array:
        """A record with several leaders puts them in one cluster. Most have only one, so one task can take these."""
        _, leaders, hubs = _with_hubs(pairs)
        hubs, leaders = distinct_pairs(hubs[hubs != leaders], leaders[hubs != leaders])
        return make_rows(_LINK, len(hubs), hub=hubs, leader=leaders)

    def roots(self, links: Array) -> Array:
        """Tells each leader its cluster's root, unless it is that itself."""
        leaders, numbers = np.unique(np.concatenate([links["hub"], links["leader"]]), return_inverse=True)
        parents = np.arange(len(leaders))
        _connect(numbers[: len(links)], numbers[len(links) :], parents)
        leaders, roots = leaders[leaders[parents] != leaders], leaders[parents][leaders[parents] != leaders]
        return make_rows(_ROOT, len(leaders), part=_part_in(leaders), leader=leaders, root=roots)

    def followed_roots(self, candidates: Candidates, pairs: Array, roots: Array) -> Array:
        """Passes that on to the parts that have their followers."""
        followed = pairs[(pairs["role"] == _FOLLOWED) & np.isin(pairs["leader"], roots["leader"])]
        parts, leaders = distinct_pairs(_part_in(followed["rank"]), followed["leader"])
        return make_rows(_ROOT, len(parts), part=parts, leader=leaders, root=_roots_of(leaders, roots))

    def members(self, candidates: Candidates, pairs: Array, roots: Array) -> Array:
        """Sends what is compared of each record in a cluster to that cluster's bucket."""
        ranks, leaders, hubs = _with_hubs(pairs)
        ranks, hubs = ranks[leaders == hubs], hubs[leaders == hubs]
        if not len(rows := _row_in(ranks)):
            return np.empty(0, self._member_row)
        fields, positions = self.preferences(candidates, rows), np.searchsorted(candidates.rows, rows)
        if self.by is not None:
            fields["class_"] = candidates.classes[positions]
        if self.counts:
            fields["copies"] = np.bincount(self._first_twins(candidates, candidates.read(_SIGNATURE)))[positions]
        return make_rows(
            self._member_row,
            len(ranks),
            key=_roots_of(hubs, roots).astype(np.uint64) * _SCATTER >> np.uint64(32),
            rank=ranks,
            signature=candidates.read(_SIGNATURE, rows),
            sketch=minhash.spread_sketches(candidates.read(_SKETCH, rows)),
            **candidates.origins(rows),
            **fields,
        )

    def copies(self, members: Array) -> Array:
        """The records to drop from some whole clusters, each as a copy of one that is kept."""
        ranks = members["rank"]
        order = np.lexsort((ranks, *self.by_preference(members, np.arange(len(ranks))), _precedence_in(ranks)))
        keepers, similarities = self._find_keepers(members, order)
        is_copy = keepers >= 0
        dropped, kept = order[is_copy], order[keepers[is_copy]]

        def told(records: Array, keepers: Array, **fields: Array) -> Array:
            fields |= {"part": _part_in(ranks[records]), "row": _row_in(ranks[records])}
            fields |= {name: members[name][keepers] for name, _ in _PLACE}
            return make_rows(self._copy_row, len(records), origin_part=_part_in(ranks[keepers]), **fields)

        copies = told(dropped, kept, value=similarities[is_copy])
        if not self.counts:
            return copies
        keepers, positions = np.unique(kept, return_inverse=True)
        counts = np.bincount(positions, members["copies"][dropped])
        return join_rows(self._copy_row, [copies, told(keepers, keepers, copies=counts)])

    def _find_keepers(self, members: Array, order: Array) -> tuple[Array, Array]:
        """As `minhash.find_keepers`, for the members in this order."""
        bands = minhash.band_keys(members["signature"][order], minhash.band_width(self.threshold))
        sketches = members["sketch"][order]
        if self.by is None:
            return minhash.find_keepers(bands, sketches, self.threshold)
        keepers, similarities = np.full(len(order), -1), np.zeros(len(order))
        precedence, classes = _precedence_in(members["rank"][order]), members["class_"][order]

        def compare(some: Array, their_bands: Array, settled: int = 0) -> None:
            found, similarities[some] = minhash.find_keepers(their_bands, sketches[some], self.threshold, settled)
            keepers[some] = np.where(found >= 0, some[found], -1)

        for level in np.unique(precedence):
            if better := np.count_nonzero((precedence < level) & (keepers < 0)):
                some = np.flatnonzero((precedence <= level) & (keepers < 0))
                compare(some, bands[some], int(better))
            some = np.flatnonzero((precedence == level) & (keepers < 0))
            compare(some, bands[some] ^ classes[some, None])
        return keepers, similarities

    def with_twins(self, candidates: Candidates, pairs: Array, told: Array) -> Array:
        """Each twin is a copy of the record that it follows, or if that is a copy, of the same keeper."""
        if not (pairs["role"] == _HAS_TWINS).any():
            return told
        part, copies = pairs["part"][0], told[told["copies"] == 0] if self.counts else told
        follows = self._first_twins(candidates, candidates.read(_SIGNATURE))
        twins = np.flatnonzero(follows != np.arange(len(follows)))
        followed = candidates.rows[follows[twins]]
        rows = make_rows(
            self._copy_row, len(twins), part=part, origin_part=part, value=1, **candidates.origins(followed)
        )
        copy_in_row = np.full(candidates.part.records, -1)
        copy_in_row[copies["row"]] = np.arange(len(copies))
        is_dropped = copy_in_row[followed] >= 0
        rows[is_dropped] = copies[copy_in_row[followed[is_dropped]]]
        rows["row"] = candidates.rows[twins]
        if not self.counts:
            return join_rows(self._copy_row, [told, rows])
        keepers, counts = np.unique(followed[~is_dropped], return_counts=True)
        own = {"part": part, "origin_part": part, **candidates.origins(keepers)}
        counted = make_rows(self._copy_row, len(keepers), row=keepers, copies=counts, **own)
        return join_rows(self._copy_row, [told, rows, counted])

    def _first_twins(self, candidates: Candidates, signatures: Array) -> Array:
        """For each candidate, the position of the best one with its signature and class. As a rule that is its own."""
        follows = np.arange(len(signatures))
        hashes = minhash.band_keys(signatures, minhash.HASHES)[:, 0] ^ candidates.classes
        order = repeated_keys(hashes)
        preferred = self.by_preference(self.preferences(candidates), order)
        order = order[np.lexsort((*preferred, candidates.precedence[order], hashes[order]))]
        follows[order] = order[run_starts(hashes[order])]
        return follows

    def section(self, evidence: Evidence) -> Section:
        return Section(evidence.section_key, f"Near copies: {evidence.name}", largest_clusters(evidence))


def _rank_of(bands: Array) -> Array:
    ranks: Array = bands["precedence"].astype(np.int64) << 60 | bands["part"].astype(np.int64) << 32 | bands["row"]
    return ranks


def _precedence_in(ranks: Array) -> Array:
    return ranks >> 60


def _part_in(ranks: Array) -> Array:
    return ranks >> 32 & (1 << 28) - 1


def _row_in(ranks: Array) -> Array:
    return ranks & 0xFFFFFFFF


def _with_hubs(pairs: Array) -> tuple[Array, Array, Array]:
    """For each pair of a part's record and a leader: the record's rank, the leader, and the record's hub."""
    paired = pairs[pairs["role"] == _PAIRED]
    ranks, leaders = distinct_pairs(paired["rank"], paired["leader"])
    return ranks, leaders, leaders[run_starts(ranks)]


def _roots_of(leaders: Array, roots: Array) -> Array:
    """A leader that the rows of `roots` do not name is its own."""
    roots = roots[np.argsort(roots["leader"])]
    found, is_named = leaders.copy(), np.isin(leaders, roots["leader"])
    found[is_named] = roots["root"][np.searchsorted(roots["leader"], leaders[is_named])]
    return found


@kernel
def _connect(ones: Array, others: Array, parents: Array) -> None:
    """Union-find. It leaves each number's parent as the least of those that the pairs connect it with."""
    for link in range(len(ones)):
        one, other = _root(ones[link], parents), _root(others[link], parents)
        parents[max(one, other)] = min(one, other)
    for number in range(len(parents)):
        parents[number] = parents[parents[number]]


@inlined
def _root(number: int, parents: Array) -> int:
    while parents[number] != number:
        parents[number] = parents[parents[number]]
        number = parents[number]
    return number
