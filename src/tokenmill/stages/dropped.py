"""The release's list of dropped records: a line of JSON for each, with its file, line and reason.

Each group lists its own. Those lists are then joined, into one file or into pieces that no grouping decides.
"""

import json
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from pydantic import InstanceOf

from tokenmill.core.boundaries import Cutter
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, offsets_of
from tokenmill.core.storage import arrays
from tokenmill.core.storage.arrays import Buffer
from tokenmill.core.storage.folder import File, digest_of
from tokenmill.core.storage.store import Store, digest_of_json
from tokenmill.engine.bundles import for_light_work
from tokenmill.engine.group import Group
from tokenmill.engine.part import Part
from tokenmill.engine.performer import Performer
from tokenmill.engine.selection import Threshold
from tokenmill.engine.step import Step
from tokenmill.shards.ledger import BAD_RECORD

_LARGEST_PIECE = 256 << 20
_MOST_PARTS_IN_PIECE = 4096


class Lines(Frozen):
    """A group's lines, and for each of its parts that has any, their size and their digest."""

    text: File
    sizes: tuple[int, ...]
    digests: tuple[str, ...]


class ListDropped(Step[Lines]):
    stage = "publish"
    version = 1
    result = Lines
    unkeyed = frozenset({"group"})
    counted = False

    group: InstanceOf[Group]

    def keyed(self) -> dict[str, Any]:
        return {"group": self.group.digest}

    def run(self, store: Store) -> Lines:
        shared = cache(lambda file: arrays.unpack(bytes(store.read(file)))), cache(store.read_json)
        texts = [text for part in self.group.parts(store) if (text := "".join(_lines(part, *shared)).encode())]
        return Lines(text=store.keep(texts), sizes=tuple(map(len, texts)), digests=tuple(map(digest_of, texts)))


@lru_cache
def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _lines(part: Part, read_arrays: Callable[[File], Any], read_json: Callable[[File], Any]) -> Iterator[str]:
    """In the order of files and lines. The functions read the files that a group's parts share."""
    assert part.accounts is not None
    entries = [
        (piece, line, f'"{BAD_RECORD}", "detail": {_quoted(message)}') for piece, line, message in part.bad_records()
    ]
    if part.accounts.dropped:
        dropped = part.store.read_arrays(part.accounts.dropped)
        reasons, details = ["", *map(json.dumps, part.accounts.reasons)], _values(part, dropped)
        for copies in part.copies:
            details |= _copies(read_arrays(copies.file), read_json(copies.names), copies.part)
        if carried := part.carried:
            for record, cells in zip(
                dropped["record"].tolist(), carried.objects(dropped["record"], part.store), strict=True
            ):
                details[record] = f"{details.get(record, '')}, {cells[1:-1].decode()}"
        columns = zip(*(dropped[name].tolist() for name in ("piece", "line", "reason", "record")), strict=True)
        listed = {(piece, line) for piece, line, _ in part.accounts.causes.read(part.store)}
        entries += [
            (piece, line, reasons[why] + details.get(record, ""))
            for piece, line, why, record in columns
            if (piece, line) not in listed or reasons[why] != f'"{BAD_RECORD}"'
        ]
    pieces = [(_quoted(name), first) for name, first in part.origins.pieces] if entries else []
    for piece, line, reason in sorted(entries):
        yield f'{{"file": {pieces[piece][0]}, "line": {pieces[piece][1] + line}, "reason": {reason}}}\n'


@lru_cache
def _value(number: float) -> str:
    if not math.isfinite(number):
        return ""
    return f', "value": {int(number) if number == int(number) else f"{number:.6g}"}'


def _values(part: Part, dropped: dict[str, Array]) -> dict[int, str]:
    """What was measured of the records that a threshold dropped. The reasons of `clean` say all themselves."""
    found: dict[int, str] = {}
    for number, mask in enumerate(part.masks, 1):
        records = dropped["record"][dropped["reason"] == number]
        if isinstance(mask, Threshold) and mask.phase != "clean" and len(records):
            values = mask.column.read(part.store)[records].tolist()
            found.update(zip(records.tolist(), map(_value, values), strict=True))
    return found


def _copies(copies: dict[str, Array], names: Sequence[str], part: int) -> Iterator[tuple[int, str]]:
    rows = slice(*np.searchsorted(copies["part"], [part, part + 1]))
    records, name, line = (copies[key][rows].tolist() for key in ("record", "name", "line"))
    values = map(_value, copies["value"][rows].tolist()) if "value" in copies else [""] * len(records)
    for record, value, file, at in zip(records, values, name, line, strict=True):
        yield record, f'{value}, "of": {{"file": {_quoted(names[file])}, "line": {at}}}'


class _Span(NamedTuple):
    file: File
    start: int
    stop: int


class JoinDropped(Step[File]):
    """A piece of the list, from spans of the groups' lines. `digest` is that of their parts' digests."""

    stage = "publish"
    version = 1
    result = File
    unkeyed = frozenset({"spans"})
    counted = False

    spans: tuple[_Span, ...]
    digest: str

    def run(self, store: Store) -> File:
        def read() -> Iterator[Buffer]:
            return (store.read(span.file)[span.start : span.stop] for span in self.spans)

        return store.ship_joined("dropped.jsonl", read)


def list_dropped(groups: Sequence[Group], steps: Performer, *, in_pieces: bool) -> tuple[File, ...]:
    steps = for_light_work(steps, groups)
    listing = (ListDropped(label=f"dropped of {group.label}", after=group.made_by, group=group) for group in groups)
    pieces = _pieces((done.result for done in steps.all(listing)), in_pieces)
    return tuple(done.result for done in steps.all(pieces))


def _pieces(listed: Iterator[Lines], in_pieces: bool) -> Iterator[JoinDropped]:
    cutter, left = Cutter(_LARGEST_PIECE), deque[tuple[_Span, str]]()
    for lines in listed:
        sizes = np.array(lines.sizes, np.int64)
        starts = offsets_of(sizes).tolist()
        left += ((_Span(lines.text, starts[at], starts[at + 1]), one) for at, one in enumerate(lines.digests))
        hashes = np.array([int(digest[:16], 16) for digest in lines.digests], np.uint64)
        weights = np.maximum(sizes, _LARGEST_PIECE // _MOST_PARTS_IN_PIECE)
        for count in cutter.add(hashes, weights) if in_pieces else ():
            yield _piece([left.popleft() for _ in range(count)])
    if left:
        yield _piece(list(left))


def _piece(parts: Sequence[tuple[_Span, str]]) -> JoinDropped:
    spans: list[_Span] = []
    for span, _ in parts:
        goes_on = spans and spans[-1].file is span.file and spans[-1].stop == span.start
        spans.append(spans.pop()._replace(stop=span.stop) if goes_on else span)
    return JoinDropped(label="dropped", spans=tuple(spans), digest=digest_of_json([digest for _, digest in parts]))
