"""`filter`: keeps the records for which a function of the user's own is true."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import numpy as np

from tokenmill.core.blocks import Section
from tokenmill.core.ragged import Array, Texts
from tokenmill.core.storage.columns import ArrayColumn
from tokenmill.core.storage.store import Store
from tokenmill.engine.part import Part
from tokenmill.engine.performer import Performer
from tokenmill.engine.selection import Listed
from tokenmill.operators.base import Operation
from tokenmill.operators.examples import drop_blocks
from tokenmill.operators.functions.calling import as_verdict
from tokenmill.operators.functions.operator import Called, FunctionOperator


class Filter(FunctionOperator):
    check = as_verdict

    kind: Literal["filter"] = "filter"

    def keep(self, results: Iterator[Any], records: Array, texts: dict[str, Texts], store: Store) -> Called:
        dropped = records[~np.fromiter(results, bool)]
        return Called(values=ArrayColumn(file=store.keep_arrays(records=dropped), name="records"))

    def apply(self, use: Operation, parts: Iterable[Part], steps: Performer) -> Iterator[Part]:
        for part in parts:
            files = (self.call_on(use, part, steps).values.file,)
            yield part.with_mask(
                Listed(reason=use.name, phase=use.phase, local=not use.follows_comparison, files=files)
            )

    def section(self, use: Operation, parts: Sequence[Part], tally: Counter[str]) -> Section:
        return Section(use.section_key, f"Filter: {use.name}", drop_blocks(use, parts, tally, self.function))
