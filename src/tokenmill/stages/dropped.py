"""The release's list of dropped records: a line of JSON for each, with its file, line and reason.

Each part lists its own. Those lists are then joined, into one file or into pieces that their content decides.
"""

import json
import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from tokenmill.core.boundaries import Cutter
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine.group import Collection
from tokenmill.engine.masks import Mask
from tokenmill.engine.part import Origins, Received, Rejects
from tokenmill.engine.runner import Runner
from tokenmill.engine.step import Step
from tokenmill.engine.step_runner import StepRunner
from tokenmill.operators.duplicates.copies import only_copies
from tokenmill.operators.rewrites.pii import Pii
from tokenmill.recipe.schema import Schema
from tokenmill.shards.ledger import BAD_RECORD
from tokenmill.stages.conceal import concealed_message, masking_of
from tokenmill.stages.parts import DROPPED, Accounts, Carried, WindowedPart

_LARGEST_PIECE = 256 << 20
_MOST_PARTS_IN_PIECE = 4096


def list_dropped(run: Runner, schema: Schema, parts: Collection[WindowedPart], *, may_cut: bool) -> tuple[File, ...]:
    """One file, if any record was dropped. A list that is too large to write again for each release may be cut."""
    lines = run.map("publish", _lines_of, parts.having([DROPPED]), schema, about="dropped", light=True)
    texts = [one.text for one in lines if one.text]
    is_large = may_cut and sum(text.size for text in texts) > _LARGEST_PIECE
    pieces = _pieces(texts) if is_large else filter(None, [texts])
    steps = (JoinDropped(label=f"dropped {number}", texts=tuple(some)) for number, some in enumerate(pieces, 1))
    return tuple(run.parallel(steps, light=True))


class Lines(Frozen):
    """One part's lines, if it has any."""

    text: File | None


def _lines_of(run: StepRunner, part: WindowedPart, schema: Schema) -> Lines:
    if DROPPED not in part.totals:
        return Lines(text=None)
    step = ListDropped(
        label=f"dropped of {part.label}",
        origins=part.origins,
        rejects=part.rejects,
        accounts=part.accounts,
        masks=part.masks,
        copies=tuple(visit.received for visit in part.visits.values() if visit.received and visit.received.names),
        carried=Carried.of(part, schema, of_dropped=True),
        masking=masking_of(schema, part),
    )
    return run.cached(step)


class ListDropped(Step[Lines]):
    """A part's lines, in the order of files and lines."""

    stage = "publish"
    version = 3
    result = Lines
    counted = False

    origins: Origins
    rejects: Rejects
    accounts: Accounts
    masks: tuple[Mask, ...]
    copies: tuple[Received, ...]
    carried: Carried | None
    masking: tuple[Pii, ...]

    def run(self, store: Store) -> Lines:
        entries = [(piece, line, self._as_bad(message)) for piece, line, message in self.rejects.read(store)]
        for piece, line, reason, detail in self.rejects.read_discards(store):
            entries.append((piece, line, f'"{reason}", "detail": {_quoted(detail)}' if detail else f'"{reason}"'))
        if self.accounts.dropped:
            entries += self._dropped_rows(store.read_arrays(self.accounts.dropped), store)
        pieces = [(_quoted(name), first_line) for name, first_line in self.origins.pieces]
        lines = (
            f'{{"file": {pieces[piece][0]}, "line": {pieces[piece][1] + line}, "reason": {reason}}}\n'
            for piece, line, reason in sorted(entries)
        )
        return Lines(text=store.put(["".join(lines).encode()]))

    def _dropped_rows(self, dropped: dict[str, Array], store: Store) -> Iterator[tuple[int, int, str]]:
        """Each one's piece, its line, and the JSON of its reason with any further members."""
        rows, origins = dropped["row"], store.read_arrays(self.origins.file)
        reasons, causes = ["", *map(json.dumps, self.accounts.reasons)], self.accounts.read_causes(store)
        details = dict(self._values(dropped, store))
        for received in self.copies:
            details.update(_copies(received, store))
        if self.carried:
            for row, cells in zip(rows.tolist(), self.carried.objects(rows, store), strict=True):
                details[row] = f"{details.get(row, '')}, {cells[1:-1].decode()}"
        columns = (rows, origins["piece"][rows], origins["line"][rows], dropped["reason"])
        for row, piece, line, reason in zip(*(column.tolist() for column in columns), strict=True):
            yield piece, line, self._as_bad(causes[row]) if row in causes else reasons[reason] + details.get(row, "")

    def _as_bad(self, message: str) -> str:
        return f'"{BAD_RECORD}", "detail": {_quoted(concealed_message(message, self.masking))}'

    def _values(self, dropped: dict[str, Array], store: Store) -> Iterator[tuple[int, str]]:
        """What was measured of the records that a threshold dropped, and the length of those that were too long."""
        too_long = dropped["length"] > 0
        yield from zip(
            dropped["row"][too_long].tolist(), map(_value, dropped["length"][too_long].tolist()), strict=True
        )
        for number, mask in enumerate(self.masks, 1):
            rows = dropped["row"][dropped["reason"] == number]
            if mask.shows_value and len(rows):
                values = (mask.shown or mask.column).read(store)[rows]
                yield from zip(rows.tolist(), map(_value, values.tolist()), strict=True)


@lru_cache
def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


@lru_cache
def _value(number: float) -> str:
    if not math.isfinite(number):
        return ""
    return f', "value": {int(number) if number == int(number) else f"{number:.6g}"}'


def _copies(received: Received, store: Store) -> Iterator[tuple[int, str]]:
    """For each copy, the members that say which record was kept in its place."""
    assert received.names is not None
    copies = only_copies(received.read(store))
    names: Any = store.read_json(received.names)
    rows, files, lines = (copies[name].tolist() for name in ("row", "origin_file", "origin_line"))
    values = map(_value, copies["value"].tolist()) if "value" in copies else [""] * len(rows)
    for row, value, file, line in zip(rows, values, files, lines, strict=True):
        yield row, f'{value}, "of": {{"file": {_quoted(names[file])}, "line": {line}}}'


class JoinDropped(Step[File]):
    """Puts the list, or a piece of it, in the output."""

    stage = "publish"
    version = 2
    result = File
    counted = False

    texts: tuple[File, ...]

    def run(self, store: Store) -> File:
        return store.publish_joined("dropped.jsonl", lambda: map(store.read, self.texts))


def _pieces(texts: Iterable[File]) -> Iterator[list[File]]:
    cutter, left = Cutter(_LARGEST_PIECE), list[File]()
    for text in texts:
        left.append(text)
        weight = max(text.size, _LARGEST_PIECE // _MOST_PARTS_IN_PIECE)
        for count in cutter.add(np.array([int(text.digest[:16], 16)], np.uint64), np.array([weight])):
            yield left[:count]
            del left[:count]
    if left:
        yield left
