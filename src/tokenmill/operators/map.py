"""`map`: a function of the user's own gives each record new texts."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import numpy as np

from tokenmill.core.blocks import Section
from tokenmill.core.ragged import Array, Texts
from tokenmill.core.storage.columns import ArrayColumn, TextColumn
from tokenmill.core.storage.store import Store
from tokenmill.engine.part import Part
from tokenmill.engine.performer import Performer
from tokenmill.operators.base import Operation
from tokenmill.operators.examples import edit_blocks, tally_changes
from tokenmill.operators.functions.calling import as_edits
from tokenmill.operators.functions.operator import Called, FunctionOperator


class Map(FunctionOperator):
    check = as_edits
    rewrites = True

    kind: Literal["map"] = "map"

    def reasons(self, name: str) -> tuple[str, ...]:
        return ()

    def keep(self, results: Iterator[Any], records: Array, texts: dict[str, Texts], store: Store) -> Called:
        cells = {name: [column[row].data for row in range(len(column))] for name, column in texts.items()}
        changed = np.zeros(len(next(iter(texts.values()))), np.uint8)
        for record, edits in zip(records.tolist(), results, strict=True):
            changed[record] = bool(edits)
            for name, text in edits.items():
                cells[name][record] = text
        columns: Any = cells.values()
        return Called(
            values=ArrayColumn(file=store.keep_arrays(values=changed)),
            texts=tuple(TextColumn.keep(Texts.from_bytes(column), store) for column in columns),
        )

    def apply(self, use: Operation, parts: Iterable[Part], steps: Performer) -> Iterator[Part]:
        for part in parts:
            done = self.call_on(use, part, steps)
            yield part.with_columns({**dict(zip(use.columns, done.texts, strict=True)), use.key: done.values})

    def tally(self, use: Operation, parts: Iterable[Part]) -> Counter[str]:
        return tally_changes(use, parts)

    def section(self, use: Operation, parts: Sequence[Part], tally: Counter[str]) -> Section:
        return Section(use.section_key, f"Rewriting: {use.name}", edit_blocks(use, parts, tally))
