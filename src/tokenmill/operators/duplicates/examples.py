"""What the report shows of near copies: the largest clusters, and some copies beside the records that were kept."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tokenmill.core.blocks import Block, Dropped, Quoted, Samples, Table
from tokenmill.core.display import excerpt
from tokenmill.core.ragged import Array
from tokenmill.operators.duplicates.copies import only_copies
from tokenmill.operators.evidence import Evidence, Passage
from tokenmill.operators.sections import dropped_samples, evenly, where_they_differ

_CLUSTERS, _PAIRS = 5, 4
_LINE_BITS = 40
_COPIES_TRIED = 500
"""For so many copies in each part, the record that was kept is looked for."""

Files = dict[str, int]
"""A number for each file's name. With a line, it makes a record's *place*."""


class _Copies(NamedTuple):
    """Those of one part, with the places of the records that were kept for them."""

    passage: Passage
    rows: Array
    keepers: Array
    similarities: Array


class _Pair(NamedTuple):
    similarity: float
    kept_in: Passage
    kept_row: int
    copy_in: Passage
    copy_row: int


def copy_blocks(evidence: Evidence) -> list[Block]:
    """A large build counts the clusters, and looks for pairs, in a sample of parts."""
    files: Files = {}
    found = [copies for passage in evidence.passages if (copies := _copies_in(passage, files))]
    dropped = evidence.dropped(evidence.name)
    counted = Table(["Records", "count"], [("read", evidence.given), ("dropped as copies", dropped)])
    if not found:
        return [counted]
    keepers, sizes = np.unique(np.concatenate([copies.keepers for copies in found]), return_counts=True)
    names, largest = list(files), np.argsort(-sizes, kind="stable")[:_CLUSTERS]
    rows = [
        (Quoted(f"{names[keeper >> _LINE_BITS]}:{keeper % (1 << _LINE_BITS)}"), size)
        for keeper, size in zip(keepers[largest].tolist(), sizes[largest].tolist(), strict=True)
    ]
    caption = "The largest clusters" + ("" if sizes.sum() == dropped else f", among {sizes.sum():,} of the copies")
    if pairs := _quotable(_pairs(found, evidence.passages, files)):
        texts = [
            text for pair in evenly(sorted(pairs, key=lambda pair: pair.similarity), _PAIRS) for text in _both(pair)
        ]
        samples = Samples(texts, "From the least alike to the most, each from near its first difference.", paired=True)
    else:
        samples = dropped_samples(evidence.passages, evidence.name)
    return [counted, Table(["Kept", "copies dropped"], rows, caption), samples]


def _places(names: Sequence[str], positions: Array, lines: Array, files: Files) -> Array:
    numbers = np.array([files.setdefault(name, len(files)) for name in names], np.int64)
    places: Array = numbers[positions] << _LINE_BITS | lines
    return places


def _copies_in(passage: Passage, files: Files) -> _Copies | None:
    received = passage.visit.received
    if received is None or received.names is None:
        return None
    copies = only_copies(received.read(passage.store))
    names: Any = passage.store.read_json(received.names)
    keepers = _places(names, copies["origin_file"], copies["origin_line"], files)
    return _Copies(passage, copies["row"], keepers, copies["value"]) if len(keepers) else None


def _pairs(found: Sequence[_Copies], passages: Sequence[Passage], files: Files) -> Iterator[_Pair]:
    """The copies whose keeper is in one of the passages. A place that several kept records share tells of none."""
    wanted = np.unique(np.concatenate([copies.keepers[:_COPIES_TRIED] for copies in found]))
    records: dict[int, list[tuple[Passage, int]]] = {}
    for passage in passages:
        origins, rows = passage.part.origins, passage.kept()
        places = _places([name for name, _ in origins.pieces], *origins.places(rows, passage.store), files)
        is_wanted = wanted[np.searchsorted(wanted, places) % len(wanted)] == places
        for place, row in zip(places[is_wanted].tolist(), rows[is_wanted].tolist(), strict=True):
            records.setdefault(place, []).append((passage, row))
    for passage, *columns in found:
        for row, keeper, similarity in zip(*(column[:_COPIES_TRIED].tolist() for column in columns), strict=True):
            if len(kept := records.get(keeper, [])) == 1:
                yield _Pair(similarity, *kept[0], passage, row)


def _quotable(pairs: Iterator[_Pair]) -> list[_Pair]:
    """Those in the parts that may be quoted. If there are too few, two parts that have many are added."""
    every = list(pairs)
    counts = Counter((pair.kept_in, pair.copy_in) for pair in every)
    allowed = {both for both, _ in counts.most_common() if both[0].may_quote(both[1])}
    if sum(counts[both] for both in allowed) < _PAIRS:
        others = [both for both, _ in counts.most_common() if both not in allowed]
        allowed |= {both for both in others[:1] if both[0].may_quote(both[1], is_needed=True)}
    return [pair for pair in every if (pair.kept_in, pair.copy_in) in allowed]


def _both(pair: _Pair) -> Iterator[tuple[str, str]]:
    kept, copy = pair.kept_in.text(pair.kept_row), pair.copy_in.text(pair.copy_row)
    start = where_they_differ(kept, copy)
    yield f"kept: {pair.kept_in.origin(pair.kept_row)}", excerpt(kept, start)
    yield Dropped(f"{pair.similarity:.0%} alike, dropped: {pair.copy_in.origin(pair.copy_row)}"), excerpt(copy, start)
