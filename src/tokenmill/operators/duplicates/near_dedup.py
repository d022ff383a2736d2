"""`near_dedup`: keeps one of each set of similar texts, by MinHash.

Records have a *rank*: those held out come first, and then all are in the corpus's order. A record is paired with the
best-ranked of those that share each band of its signature, its *leaders*. A pair whose signatures agree enough is a
*link*. A record is dropped if it has a link to a leader that is itself kept. `compare` lists the rounds that find out.

Of a part's records with one signature, only the best-ranked takes part. The others are its *twins*, and follow it. So
a page that is copied a million times does not flood one bucket.
"""

import unicodedata
from collections.abc import Mapping
from typing import Literal

import numpy as np
from pydantic import Field

from tokenmill.core.blocks import Section
from tokenmill.core.kernels import kernel
from tokenmill.core.ragged import Array
from tokenmill.engine.group import Collection
from tokenmill.engine.part import RECORDS
from tokenmill.engine.shuffle import RECORD, Delivery, Shuffle, join_rows, make_rows
from tokenmill.operators.base import Operator
from tokenmill.operators.columns import Batch, Columns
from tokenmill.operators.comparison import Candidates
from tokenmill.operators.duplicates import minhash
from tokenmill.operators.duplicates.copies import COPY, DropCopies, largest_clusters
from tokenmill.operators.duplicates.runs import distinct_pairs, repeated_keys, run_starts
from tokenmill.operators.evidence import Evidence

_SIGNATURE = ".signature"
_PLACE = [("origin_file", "<u4"), ("origin_line", "<i8")]

_KEY = np.dtype([("key", "<u8"), *RECORD, ("train", "?"), ("has_twins", "?")])
_PAIR = np.dtype([("part", "<u4"), ("rank", "<i8"), ("leader", "<i8"), ("role", "u1")])
_PAIRED, _ASKS, _HAS_TWINS = range(3)
"""The roles of a row of _PAIR. It tells a record of a leader; or tells a leader that the part of `rank` wants its
signature; or only makes sure that a part with twins is visited at the end."""
_ANSWER = np.dtype([("part", "<u4"), ("leader", "<i8"), *_PLACE, ("signature", "<u2", minhash.HASHES)])
_LINK = np.dtype([("part", "<u4"), ("rank", "<i8"), ("leader", "<i8"), *_PLACE, ("similarity", "<f8")])
_DROPPED_LEADER = np.dtype([("part", "<u4"), ("leader", "<i8")])
_NEAR_COPY = np.dtype([*COPY, ("value", "<f8")])


class Sign(Operator):
    """Gives every record a signature, dropped or not, so that no threshold makes it run again."""

    version = 1

    ngram: int
    unicode: str = unicodedata.unidata_version

    def writes(self) -> list[str]:
        return [_SIGNATURE]

    def compute(self, batch: Batch) -> Columns:
        return {_SIGNATURE: minhash.signatures_of(batch.text, self.ngram)}


class NearDedup(DropCopies):
    version = 1
    passes = 8

    kind: Literal["near_dedup"] = "near_dedup"
    threshold: float = Field(0.8, ge=0.5, le=1)
    ngram: int = Field(5, ge=1, le=100)

    def helpers(self) -> list[Operator]:
        return [Sign(ngram=self.ngram)]

    def count_keys(self, totals: Mapping[str, int]) -> float:
        return totals[RECORDS] * (minhash.HASHES // minhash.band_width(self.threshold) + 1)

    def compare(self, shuffle: Shuffle[Candidates]) -> Collection[Delivery]:
        bands = shuffle.partition(self.bands, _KEY)
        pairs = shuffle.reduce(self.pairs, _PAIR, bands)
        signatures = shuffle.forward(self.signatures, _ANSWER, pairs)
        links = shuffle.forward(self.links, _LINK, pairs, signatures)
        chains = shuffle.forward(self.chains, _PAIR, pairs, links, to_one_bucket=True)
        dropped_leaders = shuffle.reduce(self.dropped_leaders, _DROPPED_LEADER, chains)
        return shuffle.route_back(_NEAR_COPY, pairs, links, dropped_leaders, work=self.copies)

    def bands(self, candidates: Candidates) -> Array:
        """A key for each band. The whole signature is one more, so that twins in different parts meet each other."""
        signatures = candidates.read(_SIGNATURE)
        whole = minhash.band_keys(signatures, minhash.HASHES)[:, 0]
        follows = _first_twins(signatures, whole, candidates.in_train)
        is_first = follows == np.arange(len(follows))
        firsts = np.flatnonzero(is_first)
        signatures = signatures if is_first.all() else signatures[firsts]
        bands = minhash.band_keys(signatures, minhash.band_width(self.threshold))
        del signatures  # they are as large as the rows
        rows = np.zeros((len(firsts), bands.shape[1] + 1), _KEY)
        rows["key"][:, :-1], rows["key"][:, -1] = bands, whole[firsts]
        rows["row"], rows["train"] = candidates.rows[firsts, None], candidates.in_train[firsts, None]
        rows["has_twins"][:, -1] = np.isin(firsts, follows[~is_first])
        return rows.reshape(-1)

    def pairs(self, rows: Array) -> Array:
        """Pairs each record in a bucket with the leader of its key, and asks the leaders for their signatures."""
        shared = np.take(rows, repeated_keys(rows["key"]))
        keys, ranks = distinct_pairs(shared["key"], _rank_of(shared))
        leaders = ranks[run_starts(keys)]
        ranks, leaders = distinct_pairs(ranks[ranks != leaders], leaders[ranks != leaders])
        askers, asked = distinct_pairs(_part_in(ranks), leaders)
        with_twins = np.unique(rows["part"][rows["has_twins"]])
        return join_rows(
            _PAIR,
            [
                make_rows(_PAIR, len(ranks), part=_part_in(ranks), rank=ranks, leader=leaders, role=_PAIRED),
                make_rows(_PAIR, len(asked), part=_part_in(asked), rank=askers << 32, leader=asked, role=_ASKS),
                make_rows(_PAIR, len(with_twins), part=with_twins, role=_HAS_TWINS),
            ],
        )

    def signatures(self, candidates: Candidates, pairs: Array) -> Array:
        """Sends the signatures and origins of a part's leaders to the parts that have asked."""
        questions = pairs[pairs["role"] == _ASKS]
        if not len(questions):
            return np.empty(0, _ANSWER)
        askers, leaders = distinct_pairs(_part_in(questions["rank"]), questions["leader"])
        rows = _row_in(leaders)
        told = {"signature": candidates.read(_SIGNATURE, rows), **candidates.origins(rows)}
        return make_rows(_ANSWER, len(leaders), part=askers, leader=leaders, **told)

    def links(self, candidates: Candidates, pairs: Array, answers: Array) -> Array:
        """A part's pairs whose signatures agree enough, in order of rank and leader. It sends them to itself."""
        pairs = pairs[pairs["role"] == _PAIRED]
        if not len(pairs):
            return np.empty(0, _LINK)
        ranks, leaders = distinct_pairs(pairs["rank"], pairs["leader"])
        by_leader = np.argsort(answers["leader"])
        answer = by_leader[np.searchsorted(answers["leader"][by_leader], leaders)]
        rows, own = np.unique(_row_in(ranks), return_inverse=True)
        ours, theirs = candidates.read(_SIGNATURE, rows), np.ascontiguousarray(answers["signature"])
        similarity = minhash.similarities(ours, own, theirs, answer)
        places = {name: answers[name][answer] for name, _ in _PLACE}
        checked = make_rows(
            _LINK, len(ranks), part=_part_in(ranks), rank=ranks, leader=leaders, similarity=similarity, **places
        )
        return checked[similarity >= self.threshold]

    def chains(self, candidates: Candidates, pairs: Array, links: Array) -> Array:
        """The links of records that are leaders too, and who asks about those. Only these few can form chains."""
        questions = pairs[pairs["role"] == _ASKS]
        onward = links[np.isin(links["rank"], questions["leader"])]
        linked = make_rows(_PAIR, len(onward), rank=onward["rank"], leader=onward["leader"], role=_PAIRED)
        return join_rows(_PAIR, [linked, questions[np.isin(questions["leader"], onward["rank"])]])

    def dropped_leaders(self, chains: Array) -> Array:
        """Follows all the chains, and tells each part which of its records' leaders are themselves dropped."""
        links, questions = chains[chains["role"] == _PAIRED], chains[chains["role"] == _ASKS]
        ranks, leaders = distinct_pairs(links["rank"], links["leader"])
        known, numbers = np.unique(np.concatenate([ranks, leaders]), return_inverse=True)
        is_dropped = np.zeros(len(known), bool)
        _follow(numbers[: len(ranks)], numbers[len(ranks) :], is_dropped)
        questions = questions[np.isin(questions["leader"], known[is_dropped])]
        return make_rows(_DROPPED_LEADER, len(questions), part=_part_in(questions["rank"]), leader=questions["leader"])

    def copies(self, candidates: Candidates, pairs: Array, links: Array, dropped_leaders: Array) -> Array:
        """A part's records to drop, each as a copy of the best of its linked leaders that is kept."""
        usable = links[~np.isin(links["leader"], dropped_leaders["leader"])]
        best = usable[np.unique(usable["rank"], return_index=True)[1]]
        copies = make_rows(
            _NEAR_COPY,
            len(best),
            part=best["part"],
            row=_row_in(best["rank"]),
            origin_part=_part_in(best["leader"]),
            value=best["similarity"],
            **{name: best[name] for name, _ in _PLACE},
        )
        if not (pairs["role"] == _HAS_TWINS).any():
            return copies
        return join_rows(_NEAR_COPY, [copies, _twins_as_copies(candidates, pairs["part"][0], copies)])

    def section(self, evidence: Evidence) -> Section:
        return Section(evidence.section_key, f"Near copies: {evidence.name}", largest_clusters(evidence))


def _rank_of(keys: Array) -> Array:
    ranks: Array = keys["train"].astype(np.int64) << 62 | keys["part"].astype(np.int64) << 32 | keys["row"]
    return ranks


def _part_in(ranks: Array) -> Array:
    return ranks >> 32 & (1 << 30) - 1


def _row_in(ranks: Array) -> Array:
    return ranks & 0xFFFFFFFF


def _first_twins(signatures: Array, hashes: Array, in_train: Array) -> Array:
    """For each record, the position of the best-ranked one with the same signature. As a rule that is its own."""
    follows = np.arange(len(hashes))
    order = repeated_keys(hashes)
    order = order[np.lexsort((in_train[order], hashes[order]))]
    firsts = order[run_starts(hashes[order])]
    is_equal = minhash.similarities(signatures, order, signatures, firsts) == 1
    follows[order[is_equal]] = firsts[is_equal]
    return follows


def _twins_as_copies(candidates: Candidates, part: int, copies: Array) -> Array:
    """Each twin is a copy of the record that it follows, or if that is one of the `copies`, of the same keeper."""
    signatures = candidates.read(_SIGNATURE)
    follows = _first_twins(signatures, minhash.band_keys(signatures, minhash.HASHES)[:, 0], candidates.in_train)
    twins = np.flatnonzero(follows != np.arange(len(follows)))
    followed = candidates.rows[follows[twins]]
    rows = make_rows(_NEAR_COPY, len(twins), part=part, origin_part=part, value=1, **candidates.origins(followed))
    copy_in_row = np.full(candidates.part.records, -1)
    copy_in_row[copies["row"]] = np.arange(len(copies))
    is_dropped = copy_in_row[followed] >= 0
    rows[is_dropped] = copies[copy_in_row[followed[is_dropped]]]
    rows["row"] = candidates.rows[twins]
    return rows


@kernel
def _follow(records: Array, leaders: Array, dropped: Array) -> None:
    """The records rise, and a leader is before its record, so its fate is known by then."""
    for link in range(len(records)):
        if not dropped[leaders[link]]:
            dropped[records[link]] = True
