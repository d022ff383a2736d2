"""`near_dedup`: keeps one of each set of similar texts, by MinHash. `pairing` has the rounds that decide which."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field

from tokenmill.core.blocks import Section
from tokenmill.core.ragged import Array
from tokenmill.core.storage.columns import ArrayColumn, TextColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine import exchange
from tokenmill.engine.exchange import ORIGIN, RECORD, FoundRows, Routed
from tokenmill.engine.group import Group
from tokenmill.engine.part import Part
from tokenmill.engine.performer import Done, Performer, made_by
from tokenmill.engine.step import Step
from tokenmill.operators import minhash
from tokenmill.operators.base import Operation, joined_texts
from tokenmill.operators.clusters import largest_clusters
from tokenmill.operators.comparing import Candidates, Comparison, Meeting
from tokenmill.operators.pairing import PAIR, Answer, ListNearCopies, Settle, Verify, distinct_pairs, group_in, rank_of

_CANDIDATE = np.dtype([*RECORD, *ORIGIN, ("train", "?")])


class NearDedup(Comparison):
    version = 1
    tasks_of_a_group = 8
    key_row = np.dtype([("key", "<u8"), ("number", "<u4"), ("train", "?")])

    kind: Literal["near_dedup"] = "near_dedup"
    threshold: float = Field(0.8, ge=0.5, le=1)
    ngram: int = Field(5, ge=1, le=100)

    def apply(self, use: Operation, parts: Iterable[Part], steps: Performer) -> Iterator[Part]:
        for part in parts:
            step = Sign(**part.about(use.name), texts=use.texts(part), ngram=self.ngram)
            yield part.with_columns({use.key: steps.perform(step)})

    def keys_in(self, use: Operation, group: Group) -> float:
        return group.contents.records * (minhash.HASHES // minhash.band_width(self.threshold) + 1)

    def key_rows(self, use: Operation, parts: Iterator[Candidates], store: Store) -> tuple[Array, File]:
        """Records with one signature are of a `kind`, and only the `first` by rank takes part in the exchange.

        The whole signature is one more band, so that the firsts of one kind in different groups meet each other.
        """
        records, signatures = _candidates(use, parts, store)
        whole = minhash.band_keys(signatures, minhash.HASHES)[:, 0]
        first, kind = _kinds(signatures, whole, records["train"])
        signatures = signatures if len(first) == len(kind) else signatures[first]
        columns = {name: np.ascontiguousarray(records[name]) for name, _ in (*RECORD, *ORIGIN)}
        own = store.keep_arrays(**columns, first=first, kind=kind, signatures=signatures)
        bands = minhash.band_keys(signatures, minhash.band_width(self.threshold))
        del signatures  # they are as large as the rows
        rows = np.empty((len(first), bands.shape[1] + 1), self.key_row)
        rows["key"][:, :-1], rows["key"][:, -1] = bands, whole[first]
        rows["number"], rows["train"] = first[:, None], records["train"][first, None]
        return rows.reshape(-1), own

    def judge(self, rows: Array, groups: Array) -> tuple[Array, Array]:
        shared = exchange.repeated_keys(rows["key"])
        keys, ranks = rows["key"][shared], rank_of(rows["train"][shared], groups[shared], rows["number"][shared])
        keys, ranks = distinct_pairs(keys, ranks)
        leaders = ranks[exchange.run_starts(keys)]
        ranks, leaders = distinct_pairs(ranks[ranks != leaders], leaders[ranks != leaders])
        askers, asked = distinct_pairs(group_in(ranks) << 32, leaders)
        pairs = exchange.rows_of(PAIR, len(ranks), rank=ranks, leader=leaders)
        questions = exchange.rows_of(PAIR, len(asked), rank=askers, leader=asked, asks=True)
        return exchange.joined_rows(PAIR, [pairs, questions]), group_in(np.concatenate([ranks, asked]))

    def conclude(self, meeting: Meeting, verdicts: Sequence[Done[Routed]]) -> list[Done[FoundRows]]:
        answers = meeting.each_group(Answer, "signatures", verdicts, groups=len(meeting.labels))
        files = tuple(done.result.file for done in answers)
        links = meeting.each_group(
            Verify, "pairs", verdicts, after=made_by(answers), answers=files, threshold=self.threshold
        )
        onward = tuple(done.result.onward for done in links)
        (settled,) = meeting.steps.all([Settle(label="chains of copies", after=made_by(links), onward=onward)])
        shared: dict[str, Any] = {"settled": settled.result.file, "reason": meeting.use.name, "after": settled.made_by}
        steps = (
            ListNearCopies(
                label=f"copies of {label}",
                number=number,
                own=own,
                links=done.result.file,
                names=meeting.files("names"),
                **shared,
            )
            for number, (label, own, done) in enumerate(zip(meeting.labels, meeting.files("own"), links, strict=True))
        )
        return list(meeting.steps.all(steps))

    def section(self, use: Operation, parts: Sequence[Part], tally: Counter[str]) -> Section:
        return Section(use.section_key, f"Near copies: {use.name}", largest_clusters(use, parts, tally))


def _candidates(use: Operation, parts: Iterator[Candidates], store: Store) -> tuple[Array, Array]:
    """The rows of a group's candidates, and their signatures."""
    runs, signed = [], [np.zeros((0, minhash.HASHES), np.uint16)]
    for kept in parts:
        runs.append(exchange.rows_of(_CANDIDATE, len(kept.records), **kept.columns(store)))
        signed.append(np.take(kept.part.column(use.key, ArrayColumn).read(store), kept.records, axis=0))
    return exchange.joined_rows(_CANDIDATE, runs), signed[1] if len(runs) == 1 else np.concatenate(signed)


def _kinds(signatures: Array, hashes: Array, in_train: Array) -> tuple[Array, Array]:
    """The best-ranked record of each distinct signature, rising, and for each record which of those it equals."""
    best = np.arange(len(hashes))
    order = exchange.repeated_keys(hashes)
    order = order[np.lexsort((in_train[order], hashes[order]))]
    firsts = order[exchange.run_starts(hashes[order])]
    is_equal = minhash.similarities(signatures, order, signatures, firsts) == 1
    best[order[is_equal]] = firsts[is_equal]
    is_first = best == np.arange(len(best))
    return np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[best]


class Sign(Step[ArrayColumn]):
    """The signature of every record of a part, so that no threshold, here or earlier, makes it run again."""

    stage = "process"
    version = 1
    result = ArrayColumn

    texts: tuple[TextColumn, ...]
    ngram: int
    unicode: str = unicodedata.unidata_version

    def run(self, store: Store) -> ArrayColumn:
        signatures = minhash.signatures_of(joined_texts(self.texts, store), self.ngram)
        return ArrayColumn(file=store.keep_arrays(values=signatures))

    def guess(self, store: Store) -> ArrayColumn:
        return ArrayColumn(file=self.unknown_file())
