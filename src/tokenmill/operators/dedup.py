"""`dedup`: keeps one of each set of equal texts, across all parts, by their 128-bit hashes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import numpy as np

from tokenmill.core.ragged import Array
from tokenmill.core.storage.columns import ArrayColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine import exchange
from tokenmill.engine.exchange import DROP, ORIGIN, RECORD, FoundRows, Routed
from tokenmill.engine.group import Group
from tokenmill.engine.part import Part
from tokenmill.engine.performer import Done, Performer
from tokenmill.operators.base import Operation
from tokenmill.operators.comparing import Candidates, Collecting, Comparison, Meeting
from tokenmill.operators.facts import facts_of


class Dedup(Comparison):
    version = 2
    key_row = np.dtype([("key", "<u8"), ("rest", "<u8"), *RECORD, *ORIGIN, ("train", "?")])

    kind: Literal["dedup"] = "dedup"

    def apply(self, use: Operation, parts: Iterable[Part], steps: Performer) -> Iterator[Part]:
        return (part.with_columns({use.key: facts_of(use, part, steps).hashes}) for part in parts)

    def keys_in(self, use: Operation, group: Group) -> float:
        return group.contents.records

    def key_rows(self, use: Operation, parts: Iterator[Candidates], store: Store) -> tuple[Array, None]:
        runs = []
        for kept in parts:
            key, rest = kept.part.column(use.key, ArrayColumn).read(store)[kept.records].T
            runs.append(exchange.rows_of(self.key_row, len(key), key=key, rest=rest, **kept.columns(store)))
        return exchange.joined_rows(self.key_row, runs), None

    def judge(self, rows: Array, groups: Array) -> tuple[Array, Array]:
        """All but one of each set of equal hashes: the first that is held out, or else the first."""
        order = exchange.repeated_keys(rows["key"])
        order = order[np.lexsort((rows["train"][order], rows["rest"][order], rows["key"][order]))]
        keepers = order[exchange.run_starts(rows["key"][order], rows["rest"][order])]
        copies, keepers = order[keepers != order], keepers[keepers != order]
        columns = {name: rows[name][copies] for name, _ in RECORD} | {name: rows[name][keepers] for name, _ in ORIGIN}
        return exchange.rows_of(DROP, len(copies), group=groups[keepers], **columns), groups[copies]

    def conclude(self, meeting: Meeting, verdicts: Sequence[Done[Routed]]) -> list[Done[FoundRows]]:
        return meeting.each_group(ListCopies, "copies", verdicts, reason=meeting.use.name, names=meeting.files("names"))


class ListCopies(Collecting[FoundRows]):
    version = 1
    result = FoundRows

    reason: str
    names: tuple[File, ...]

    def run(self, store: Store) -> FoundRows:
        return exchange.keep_drops(store, self.reason, self.collect(store, DROP)[0], self.names)

    def guess(self, store: Store) -> FoundRows:
        return FoundRows(file=self.unknown_file())
