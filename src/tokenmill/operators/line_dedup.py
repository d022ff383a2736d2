"""`line_dedup`: removes a line from all but the first so many records that have it. It is for menus and footers."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field
from xxhash import xxh3_128_digest

from tokenmill.core.blocks import Section
from tokenmill.core.ragged import Array, Texts
from tokenmill.core.storage.columns import ArrayColumn, TextColumn
from tokenmill.core.storage.folder import digest_of
from tokenmill.core.storage.store import Store
from tokenmill.engine import exchange
from tokenmill.engine.exchange import RECORD, FoundRows, Routed
from tokenmill.engine.group import Group
from tokenmill.engine.part import Part
from tokenmill.engine.performer import Done, Performer
from tokenmill.engine.step import Step
from tokenmill.operators.base import Operation, joined_texts
from tokenmill.operators.comparing import Candidates, Collecting, Comparison, Meeting
from tokenmill.operators.examples import edit_blocks, tally_changes
from tokenmill.operators.rewrite import Rewritten

_LINE = [*RECORD, ("number", "<u4")]
"""A line's number counts through all of its record's fields."""
_USUAL_LINE_BYTES = 80


class LineDedup(Comparison):
    version = 1
    rewrites = True
    key_row = np.dtype([("key", "<u8"), ("rest", "<u8"), *_LINE])

    kind: Literal["line_dedup"] = "line_dedup"
    max_repeats: int = Field(1, ge=1)
    min_chars: int = Field(20, ge=1)

    def reasons(self, name: str) -> tuple[str, ...]:
        return ()

    def apply(self, use: Operation, parts: Iterable[Part], steps: Performer) -> Iterator[Part]:
        for part in parts:
            step = HashLines(**part.about(use.name), texts=use.texts(part), min_chars=self.min_chars)
            yield part.with_columns({use.key: steps.perform(step)})

    def keys_in(self, use: Operation, group: Group) -> float:
        return group.contents.size / min(max(_USUAL_LINE_BYTES, self.min_chars), 4 * self.min_chars)

    def key_rows(self, use: Operation, parts: Iterator[Candidates], store: Store) -> tuple[Array, None]:
        runs = []
        for kept in parts:
            lines = store.read_arrays(kept.part.column(use.key, ArrayColumn).file)
            is_kept = np.isin(lines["record"], kept.records)
            columns = {name: column[is_kept] for name, column in lines.items()}
            runs.append(exchange.rows_of(self.key_row, int(is_kept.sum()), part=kept.number, **columns))
        return exchange.joined_rows(self.key_row, runs), None

    def judge(self, rows: Array, groups: Array) -> tuple[Array, Array]:
        """The lines to remove. A record that has a line twice counts once."""
        order = exchange.repeated_keys(rows["key"])
        order = order[np.lexsort((rows["rest"][order], rows["key"][order]))]
        line = rows["key"][order], rows["rest"][order]
        holder = exchange.run_starts(*line, groups[order], rows["part"][order], rows["record"][order])
        holders = np.cumsum(holder == np.arange(len(order)))
        late = order[holders - holders[exchange.run_starts(*line)] >= self.max_repeats]
        columns = {name: rows[name][late] for name, _ in _LINE}
        return exchange.rows_of(np.dtype(_LINE), len(late), **columns), groups[late]

    def conclude(self, meeting: Meeting, verdicts: Sequence[Done[Routed]]) -> list[Done[FoundRows]]:
        return meeting.each_group(ListLines, "repeated lines", verdicts)

    def finish(self, use: Operation, part: Part, found: Any, steps: Performer) -> Part:
        lines = b"" if found is None else np.column_stack([found["record"], found["number"]]).tobytes()
        step = RemoveLines(**part.about(use.name), texts=use.texts(part), lines=lines, is_known=found is not None)
        done = steps.perform(step)
        return part.with_columns({**dict(zip(use.columns, done.texts, strict=True)), use.key: done.changed})

    def tally(self, use: Operation, parts: Iterable[Part]) -> Counter[str]:
        return tally_changes(use, parts)

    def section(self, use: Operation, parts: Sequence[Part], tally: Counter[str]) -> Section:
        return Section(use.section_key, f"Repeated lines: {use.name}", edit_blocks(use, parts, tally))


class HashLines(Step[ArrayColumn]):
    """The hash of every line that is long enough, without the white space around it."""

    stage = "process"
    version = 1
    result = ArrayColumn

    texts: tuple[TextColumn, ...]
    min_chars: int

    def run(self, store: Store) -> ArrayColumn:
        hashes, places = bytearray(), list[int]()
        for record, text in enumerate(joined_texts(self.texts, store).strings()):
            for number, line in enumerate(map(str.strip, text.split("\n"))):
                if len(line) >= self.min_chars:
                    hashes += xxh3_128_digest(line.encode())
                    places += record, number
        key, rest = np.frombuffer(hashes, "<u8").reshape(-1, 2).T.copy()
        records, numbers = np.array(places, "<u4").reshape(-1, 2).T.copy()
        return ArrayColumn(file=store.keep_arrays(key=key, rest=rest, record=records, number=numbers), name="key")

    def guess(self, store: Store) -> ArrayColumn:
        return ArrayColumn(file=self.unknown_file(), name="key")


class ListLines(Collecting[FoundRows]):
    version = 1
    result = FoundRows

    def run(self, store: Store) -> FoundRows:
        rows = self.collect(store, np.dtype(_LINE))[0]
        order = np.lexsort((rows["number"], rows["record"], rows["part"]))
        return FoundRows(file=store.keep_arrays(**{name: rows[name][order] for name, _ in _LINE}))

    def guess(self, store: Store) -> FoundRows:
        return FoundRows(file=self.unknown_file())


class RemoveLines(Step[Rewritten]):
    """`lines` has pairs of a record and a line's number. They are not `is_known` to `plan` before they are found."""

    stage = "process"
    version = 1
    result = Rewritten
    unkeyed = frozenset({"lines"})

    texts: tuple[TextColumn, ...]
    lines: bytes
    is_known: bool

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"lines": digest_of(self.lines)}

    def run(self, store: Store) -> Rewritten:
        removed: dict[int, set[int]] = {}
        for record, number in np.frombuffer(self.lines, "<u4").reshape(-1, 2).tolist():
            removed.setdefault(record, set()).add(number)
        fields = [column.read(store).strings() for column in self.texts]
        for record, numbers in removed.items():
            first = 0
            for texts in fields:
                lines = texts[record].split("\n")
                texts[record] = "\n".join(line for at, line in enumerate(lines, first) if at not in numbers)
                first += len(lines)
        changed = np.zeros(len(fields[0]), np.uint8)
        changed[list(removed)] = 1
        columns = tuple(TextColumn.keep(Texts.of(texts), store) for texts in fields) if removed else self.texts
        return Rewritten(texts=columns, changed=ArrayColumn(file=store.keep_arrays(values=changed)))

    def guess(self, store: Store) -> Rewritten:
        texts = [TextColumn(file=self.unknown_file(str(at)), size=old.size) for at, old in enumerate(self.texts)]
        return Rewritten(texts=tuple(texts), changed=ArrayColumn(file=self.unknown_file()))
