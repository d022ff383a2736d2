"""The release's list of dropped records: a line of JSON for each, with its file, line and reason."""

import json
from collections.abc import Iterator, Sequence
from tempfile import NamedTemporaryFile

from tokenmill.engine.part import Part
from tokenmill.ledger import BAD_RECORD
from tokenmill.storage.folder import File, map_file
from tokenmill.storage.store import Store


def list_dropped(parts: Sequence[Part], store: Store) -> File:
    """By way of a temporary file, since a corpus with many duplicates has a list too long for memory."""
    with NamedTemporaryFile("w", encoding="utf-8", newline="", prefix="tokenmill-dropped-") as spool:
        for part in parts:
            spool.writelines(_lines(part, store))
        spool.flush()
        return store.ship_one("dropped.jsonl", [map_file(spool.name)])


def _lines(part: Part, store: Store) -> Iterator[str]:
    """In the order of files and lines."""
    assert part.accounts is not None
    entries = [
        (piece, line, f'"{BAD_RECORD}", "detail": {json.dumps(message, ensure_ascii=False)}')
        for piece, line, message in part.rejects.read(store) + part.accounts.causes.read(store)
    ]
    if part.accounts.dropped:
        columns = store.read_arrays(part.accounts.dropped)
        reasons = ["", *map(json.dumps, part.accounts.reasons)]
        why: Sequence[str] = [reasons[reason] for reason in columns["reason"].tolist()]
        found = zip(columns["piece"].tolist(), columns["line"].tolist(), why, strict=True)
        entries += (entry for entry in found if not part.accounts.causes.count or entry[2] != f'"{BAD_RECORD}"')
    pieces = [(json.dumps(name, ensure_ascii=False), first) for name, first in part.origins.pieces] if entries else []
    for piece, line, reason in sorted(entries):
        yield f'{{"file": {pieces[piece][0]}, "line": {pieces[piece][1] + line}, "reason": {reason}}}\n'
