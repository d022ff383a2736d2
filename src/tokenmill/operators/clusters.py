"""How the report shows copies: the records that the most were dropped for, each with one of its copies."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from tokenmill.core.blocks import Block, Quoted, Samples, Table
from tokenmill.core.display import excerpt
from tokenmill.engine.part import Part
from tokenmill.operators.base import Operation
from tokenmill.operators.funnel import GIVEN, Passage, dropped_as

_SHOWN = 5


def largest_clusters(use: Operation, parts: Sequence[Part], tally: Counter[str]) -> list[Block]:
    """In a large build they are counted in the parts that are given, which are a sample."""
    sizes: Counter[str] = Counter()
    examples: dict[str, tuple[Part, int, float | None]] = {}
    read: dict[str, tuple[Any, Any]] = {}
    for part in parts:
        for copies in (copies for copies in part.copies if copies.reason == use.name):
            if copies.file.digest not in read:
                read = {copies.file.digest: (part.store.read_arrays(copies.file), part.store.read_json(copies.names))}
            rows, names = read[copies.file.digest]
            start, stop = np.searchsorted(rows["part"], [copies.part, copies.part + 1])
            keepers = rows["name"][start:stop].astype(np.int64) << 40 | rows["line"][start:stop]
            _, firsts, counts = np.unique(keepers, return_index=True, return_counts=True)
            for row, count in zip((start + firsts).tolist(), counts.tolist(), strict=True):
                keeper = f"{names[rows['name'][row]]}:{rows['line'][row]}"
                sizes[keeper] += count
                examples.setdefault(
                    keeper, (part, rows["record"][row], rows["value"][row] if "value" in rows else None)
                )
    dropped = tally[dropped_as(use.name)]
    blocks: list[Block] = [Table(["Records", "count"], [("read", tally[GIVEN]), ("dropped as copies", dropped)])]
    if not (largest := sizes.most_common(_SHOWN)):
        return blocks
    caption = "The largest clusters" + ("" if sizes.total() == dropped else f", among {sizes.total():,} of the copies")
    samples = []
    for keeper, _ in largest:
        part, record, similarity = examples[keeper]
        passage, alike = Passage(use, part), "" if similarity is None else f", {similarity:.0%} alike"
        samples.append((f"a copy of {keeper}{alike}: {passage.origin(record)}", excerpt(passage.text(record))))
    table = Table(["Kept", "copies dropped"], [(Quoted(keeper), size) for keeper, size in largest], caption)
    return [*blocks, table, Samples(samples)]
