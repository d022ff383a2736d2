"""`near_dedup`: keeps one of each set of similar texts, by MinHash.

Records have a *rank*: by their precedence, and then in the corpus's order. Going down the ranks, a record is dropped if
it shares a band of its signature with a kept one, and their sketches agree enough. That needs all the records which
shared bands connect, a *cluster*, in one task. So the first `rounds` only find the clusters. The best-ranked
record with a band is its *leader*, a record's *hub* is the best of its leaders, and one leader is the cluster's *root*.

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
from tokenmill.core.ragged import Array, Ragged
from tokenmill.engine.exchange import RECORD, RowType, join_rows, make_rows
from tokenmill.engine.increment import Ending
from tokenmill.engine.part import RECORDS
from tokenmill.engine.shuffle import Shuffle
from tokenmill.operators.base import Context, Operator
from tokenmill.operators.columns import DIALOGUE, TEXT, Batch, Columns, joined, view_of
from tokenmill.operators.comparison import Candidates
from tokenmill.operators.duplicates import clusters, minhash
from tokenmill.operators.duplicates.copies import COPY, DropCopies
from tokenmill.operators.duplicates.examples import copy_blocks
from tokenmill.operators.duplicates.runs import distinct_pairs, repeated_keys, run_starts
from tokenmill.operators.evidence import Evidence

_SIGNATURE, _SKETCH = ".signature", ".sketch"
_PLACE = [("origin_file", "<u4"), ("origin_line", "<i8")]

_BAND = np.dtype([("key", "<u8"), *RECORD, ("precedence", "u1"), ("has_twins", "?")])
_PAIR = np.dtype([("part", "<u4"), ("rank", "<i8"), ("leader", "<i8"), ("role", "u1")])
_PAIRED, _FOLLOWED, _HAS_TWINS = range(3)
"""The roles of a row of _PAIR. It tells a record of a leader; or tells a leader that it has followers in the part of
`rank`; or only makes sure that a part with twins is visited at the end."""
_ROOT = np.dtype([("part", "<u4"), ("leader", "<i8"), ("root", "<i8")])
_MEMBER = [("key", "<u8"), ("rank", "<i8"), *_PLACE, ("sketch", "u1", minhash.BINS)]
_SCATTER = 0x9E3779B97F4A7C15
"""Multiplying by it spreads ranks evenly over the uint64, and can be undone."""


class Sign(Operator):
    """Gives every record a signature and a sketch, dropped or not, so that no threshold makes it run again."""

    version = 3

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
        signatures, sketches = minhash.sign_compactly(joined(fields), self.ngram)
        return {_SIGNATURE: signatures, _SKETCH: sketches}


class NearDedup(DropCopies):
    version = 3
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
        return np.dtype(
            [*_MEMBER, ("bands", "<u8", self._band_count), *self.preference_field, *self.copies_field, *class_field]
        )

    @property
    def _copy_row(self) -> RowType:
        return np.dtype([*COPY, ("value", "<f8"), *self.copies_field])

    @property
    def _band_count(self) -> int:
        return minhash.HASHES // minhash.band_width(self.threshold)

    def count_keys(self, totals: Mapping[str, int]) -> float:
        return totals[RECORDS] * self._band_count

    def rounds(self, shuffle: Shuffle[Candidates]) -> Ending:
        bands = shuffle.partition(self.bands, _BAND)
        pairs = shuffle.reduce(self.pairs, _PAIR, bands)
        links = shuffle.repartition_by_range(self.links, clusters.LINK, pairs)
        roots = shuffle.reduce(self.roots, _ROOT, clusters.flatten(shuffle, links))
        passed_on = shuffle.forward(self.followed_roots, _ROOT, pairs, roots)
        members = shuffle.repartition(self.members, self._member_row, pairs, passed_on)
        copies = shuffle.reduce(self.copies, self._copy_row, members)
        return shuffle.route_back(self._copy_row, pairs, copies, work=self.with_twins)

    def bands(self, candidates: Candidates) -> Array:
        """A key for each band of each signature. A short text shares all its bands or none, so it sends one."""
        signatures = candidates.read(_SIGNATURE)
        follows, _ = self._first_twins(candidates, signatures)
        is_first = follows == np.arange(len(follows))
        counts = np.where(signatures.lengths < minhash.HASHES, 1, self._band_count) * is_first
        each = make_rows(_BAND, len(follows), row=candidates.rows, precedence=candidates.precedence)
        rows = np.repeat(each.view((np.void, _BAND.itemsize)), counts).view(_BAND)
        keys = minhash.band_keys(signatures, minhash.band_width(self.threshold))
        rows["key"] = keys[np.arange(self._band_count) < counts[:, None]]
        rows["has_twins"][(np.cumsum(counts) - counts)[follows[~is_first]]] = True
        return rows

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
        """A record with several leaders puts them in one cluster. Most have only one."""
        _, leaders, hubs = _with_hubs(pairs)
        hubs, leaders = distinct_pairs(hubs[hubs != leaders], leaders[hubs != leaders])
        return clusters.links_between(_scattered(hubs), _scattered(leaders))

    def roots(self, links: Array) -> Array:
        """Tells each leader its cluster's root, unless it is that itself."""
        leaders, roots = map(_unscattered, clusters.roots_in(links))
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
            fields["copies"] = np.bincount(self._first_twins(candidates, candidates.read(_SIGNATURE))[0])[positions]
        scattered = _scattered(_roots_of(hubs, roots))
        return make_rows(
            self._member_row,
            len(ranks),
            key=scattered ^ scattered >> np.uint64(32),
            rank=ranks,
            bands=minhash.band_keys(candidates.read(_SIGNATURE, rows), minhash.band_width(self.threshold)),
            sketch=minhash.spread_sketches(candidates.read(_SKETCH, rows)),
            **candidates.origins(rows),
            **fields,
        )

    def copies(self, members: Array) -> Array:
        """A row for each member of some whole clusters. Those to drop are told which kept record they are a copy of."""
        ranks = np.ascontiguousarray(members["rank"])
        order = np.lexsort((ranks, *self.by_preference(members, np.arange(len(ranks))), _precedence_in(ranks)))
        keepers, similarities = self._find_keepers(members, order)
        is_copy = keepers >= 0
        kept = np.where(is_copy, order[keepers], order)

        def told(records: Array, keepers: Array, **fields: Array | bool) -> Array:
            fields |= {"part": _part_in(ranks[records]), "row": _row_in(ranks[records])}
            fields |= {name: members[name][keepers] for name, _ in _PLACE}
            fields |= {"origin_part": _part_in(ranks[keepers]), "cluster": members["key"][records]}
            return make_rows(self._copy_row, len(records), **fields)

        verdicts = told(order, kept, value=similarities, is_told=is_copy)
        if not self.counts:
            return verdicts
        keepers, positions = np.unique(kept[is_copy], return_inverse=True)
        counts = np.bincount(positions, members["copies"][order[is_copy]])
        return join_rows(self._copy_row, [verdicts, told(keepers, keepers, copies=counts, is_told=True)])

    def _find_keepers(self, members: Array, order: Array) -> tuple[Array, Array]:
        """As `minhash.find_keepers`, for the members in this order."""
        bands, sketches = members["bands"], members["sketch"]
        if self.by is None:
            return minhash.find_keepers(bands, sketches, self.threshold, order=order)
        keepers, similarities = np.full(len(order), -1), np.zeros(len(order))
        precedence, classes = _precedence_in(members["rank"][order]), members["class_"][order]

        def compare(some: Array, settled: int = 0, classes: Array | None = None) -> None:
            found, similarities[some] = minhash.find_keepers(
                bands, sketches, self.threshold, settled, order=order[some], classes=classes
            )
            keepers[some] = np.where(found >= 0, some[found], -1)

        for level in np.unique(precedence):
            if better := np.count_nonzero((precedence < level) & (keepers < 0)):
                compare(np.flatnonzero((precedence <= level) & (keepers < 0)), settled=int(better))
            some = np.flatnonzero((precedence == level) & (keepers < 0))
            compare(some, classes=classes[some])
        return keepers, similarities

    def with_twins(self, candidates: Candidates, pairs: Array, told: Array) -> Array:
        """Each twin is a copy of the record that it follows, or if that is a copy, of the same keeper."""
        if not (pairs["role"] == _HAS_TWINS).any():
            return told
        follows, hashes = self._first_twins(candidates, candidates.read(_SIGNATURE))
        twins = np.flatnonzero(follows != np.arange(len(follows)))
        firsts, first_of_twin, counts = np.unique(follows[twins], return_inverse=True, return_counts=True)

        # The row that each record with twins has been sent. One that has none is a cluster with its twins alone.
        part, rows = pairs["part"][0], candidates.rows[firsts]
        own = {"part": part, "row": rows, "cluster": hashes[firsts], "origin_part": part, **candidates.origins(rows)}
        verdicts = make_rows(self._copy_row, len(rows), **own)
        sent = np.compress(np.isin(told["row"], rows) & (told["copies"] == 0 if self.counts else True), told)
        verdicts[np.searchsorted(rows, sent["row"])] = sent
        is_kept = ~verdicts["is_told"]

        copies = np.take(verdicts, first_of_twin)
        copies["row"], copies["is_told"] = candidates.rows[twins], True
        copies["value"][is_kept[first_of_twin]] = 1
        keepers = np.compress(is_kept, verdicts)
        if self.counts:
            keepers["copies"], keepers["is_told"] = counts[is_kept], True
        return join_rows(self._copy_row, [told, copies, keepers])

    def _first_twins(self, candidates: Candidates, signatures: Ragged) -> tuple[Array, Array]:
        """For each candidate, the position of the best one with its signature and class, and a hash of those two."""
        follows = np.arange(len(signatures))
        hashes = minhash.band_keys(signatures, minhash.HASHES)[:, 0] ^ candidates.classes
        order = repeated_keys(hashes)
        preferred = self.by_preference(self.preferences(candidates), order)
        order = order[np.lexsort((*preferred, candidates.precedence[order], hashes[order]))]
        follows[order] = order[run_starts(hashes[order])]
        return follows, hashes

    def section(self, evidence: Evidence) -> Section:
        return Section(evidence.section_key, f"Near copies: {evidence.name}", copy_blocks(evidence))


def _scattered(ranks: Array) -> Array:
    return ranks.astype(np.uint64) * np.uint64(_SCATTER)


def _unscattered(numbers: Array) -> Array:
    return (numbers * np.uint64(pow(_SCATTER, -1, 1 << 64))).astype(np.int64)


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
