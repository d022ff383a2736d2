"""`line_dedup`: removes a line from all but the first so many records that have it. It is for menus and footers."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from pydantic import Field
from xxhash import xxh3_128_digest

from tokenmill.core.blocks import Section
from tokenmill.core.ragged import Array, Ragged, Texts
from tokenmill.engine.delivery import CLUSTER
from tokenmill.engine.exchange import RECORD, make_rows
from tokenmill.engine.increment import Ending
from tokenmill.engine.part import BYTES
from tokenmill.engine.shuffle import Shuffle
from tokenmill.operators.base import Operator
from tokenmill.operators.columns import Batch, Columns
from tokenmill.operators.comparison import Candidates
from tokenmill.operators.duplicates.removal import Removal
from tokenmill.operators.duplicates.runs import repeated_keys, run_starts
from tokenmill.operators.evidence import Evidence
from tokenmill.operators.sections import edit_blocks

_LINE = np.dtype([*RECORD, ("number", "<u4"), *CLUSTER])
"""A line's number counts through all of its record's fields."""
_KEY = np.dtype([("key", "<u8"), ("rest", "<u8"), *RECORD, ("number", "<u4")])
_LINES = ".lines"
_USUAL_LINE_BYTES = 80


class HashLines(Operator):
    """Gives each record three uint64 for every line that is long enough: the halves of its hash, and its number.

    The white space around a line does not count.
    """

    version = 1

    min_chars: int

    def writes(self) -> list[str]:
        return [_LINES]

    def compute(self, batch: Batch) -> Columns:
        values, offsets = bytearray(), [0]
        for text in batch.text.strings():
            for number, line in enumerate(map(str.strip, text.split("\n"))):
                if len(line) >= self.min_chars:
                    values += xxh3_128_digest(line.encode()) + number.to_bytes(8, "little")
            offsets.append(len(values) // 8)
        return {_LINES: Ragged(np.frombuffer(values, "<u8"), np.array(offsets, np.int64))}


class LineDedup(Removal):
    version = 1
    thresholds = frozenset({"max_repeats", "min_chars"})  # `compute` only removes the lines that it is told to

    kind: Literal["line_dedup"] = "line_dedup"
    max_repeats: int = Field(1, ge=1)
    min_chars: int = Field(20, ge=1)

    def helpers(self) -> list[Operator]:
        return [HashLines(min_chars=self.min_chars), *super().helpers()]

    def count_keys(self, totals: Mapping[str, int]) -> float:
        return totals[BYTES] / min(max(_USUAL_LINE_BYTES, self.min_chars), 4 * self.min_chars)

    def rounds(self, shuffle: Shuffle[Candidates]) -> Ending:
        lines = shuffle.partition(self.lines, _KEY, by_key=True)
        repeats = shuffle.reduce(self.repeats, _LINE, lines)
        return shuffle.route_back(_LINE, repeats)

    def lines(self, candidates: Candidates) -> Array:
        lines = candidates.read(_LINES)
        key, rest, number = lines.values.reshape(-1, 3).T
        rows = np.repeat(candidates.rows, lines.lengths // 3)
        key = key ^ np.repeat(candidates.classes, lines.lengths // 3)
        return make_rows(_KEY, len(key), key=key, rest=rest, row=rows, number=number)

    def repeats(self, rows: Array) -> Array:
        """The lines that repeat. Those to remove are told. A record that has a line twice counts as one holder."""
        order = repeated_keys(rows["key"])
        order = order[np.lexsort((rows["rest"][order], rows["key"][order]))]
        line = rows["key"][order], rows["rest"][order]
        is_new_holder = run_starts(*line, rows["part"][order], rows["row"][order]) == np.arange(len(order))
        holders = np.cumsum(is_new_holder)
        earlier_holders = holders - holders[run_starts(*line)]
        places = {name: rows[name][order] for name in ("part", "row", "number")}
        return make_rows(_LINE, len(order), cluster=line[0], is_told=earlier_holders >= self.max_repeats, **places)

    def remove(self, batch: Batch, places: Mapping[str, Array]) -> tuple[Sequence[Texts], Array]:
        removed: dict[int, set[int]] = {}
        for row, number in zip(places["row"].tolist(), places["number"].tolist(), strict=True):
            removed.setdefault(row, set()).add(number)
        fields = [texts.strings() for texts in batch.fields]
        for row, numbers in removed.items():
            first = 0
            for texts in fields:
                lines = texts[row].split("\n")
                texts[row] = "\n".join(line for number, line in enumerate(lines, first) if number not in numbers)
                first += len(lines)
        return [Texts.of(texts) for texts in fields], places["row"]

    def section(self, evidence: Evidence) -> Section:
        return Section(evidence.section_key, f"Repeated lines: {evidence.name}", edit_blocks(evidence))
