"""How the report shows what an operator did to single records: some that it dropped, and some edits."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from tokenmill.core.blocks import Block, Samples, Table
from tokenmill.core.display import excerpt
from tokenmill.core.storage.columns import ArrayColumn
from tokenmill.engine.part import Part
from tokenmill.operators.base import Operation
from tokenmill.operators.funnel import GIVEN, Passage, dropped_as

SHOWN = 3
CHANGED = "records changed"
_CONTEXT = 60


def dropped_examples(passages: Iterable[Passage], reason: str) -> Iterator[tuple[Passage, int]]:
    found = ((passage, record) for passage in passages for record in passage.dropped(reason)[:SHOWN].tolist())
    return islice(found, SHOWN)


def dropped_samples(passages: Iterable[Passage], reason: str) -> Samples:
    found = dropped_examples(passages, reason)
    return Samples([(f"dropped: {passage.origin(record)}", excerpt(passage.text(record))) for passage, record in found])


def drop_blocks(use: Operation, parts: Sequence[Part], tally: Counter[str], caption: str) -> list[Block]:
    """How many records an operator with one reason dropped, and some of them."""
    table = Table(["Records", "count"], [("read", tally[GIVEN]), ("dropped", tally[dropped_as(use.name)])], caption)
    samples = dropped_samples((Passage(use, part) for part in parts), use.name)
    return [table, samples] if samples.texts else [table]


def _changed(passage: Passage) -> list[int]:
    """The records that a rewriting operator changed and kept. Its column has a 1 for each that it changed."""
    kept, part = passage.kept(), passage.part
    changed: list[int] = kept[part.column(passage.use.key, ArrayColumn).read(part.store)[kept] > 0].tolist()
    return changed


def tally_changes(use: Operation, parts: Iterable[Part]) -> Counter[str]:
    return Counter({CHANGED: sum(len(_changed(Passage(use, part))) for part in parts)})


def edit_blocks(use: Operation, parts: Sequence[Part], tally: Counter[str], *, with_before: bool = True) -> list[Block]:
    """How many records changed, and some of them, each from a little before its first change."""
    passages, texts = (Passage(use, part) for part in parts), []
    changed = ((passage, record) for passage in passages for record in _changed(passage))
    for passage, record in islice(changed, min(SHOWN, tally[CHANGED])):
        before, after = passage.text(record), passage.text(record, after=True)
        start = max(len(os.path.commonprefix([before, after])) - _CONTEXT, 0)  # noqa: RUF071 - not paths
        texts += [(f"before: {passage.origin(record)}", excerpt(before, start))] * with_before
        texts.append((f"after: {passage.origin(record)}", excerpt(after, start)))
    return [Table(["Records", "count"], [("read", tally[GIVEN]), ("changed", tally[CHANGED])]), Samples(texts)]
