"""What became of one record, from a release alone: the rows that hold it, or the rule that dropped it."""

import json
from bisect import bisect_right
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.storage.arrays import unpack
from tokenmill.core.storage.folder import File, Folder
from tokenmill.core.storage.urls import redact
from tokenmill.shards.index import IndexedShards, carried_in
from tokenmill.shards.manifest import Manifest, Split
from tokenmill.shards.release_folders import locate

_NAMES_SHOWN = 3


def why(path: str, place: str, release: str | None = None) -> dict[str, Any]:
    """`place` is FILE:LINE. If several sources read that file, what the others did with it is under `also`."""
    given, line = split_place(place)
    folder, manifest, _ = locate(path, release)
    inputs = json.loads(bytes(folder.read_checked(manifest.inputs)))
    name = full_name(given, [file["name"] for file in inputs["files"]], manifest)
    fates = [
        {"kept": True, "split": split_name, **found}
        for part, piece, first_line in _pieces_with(inputs, name, line)
        for split_name, split in manifest.splits.items()
        if (found := _rows_with(folder, split, part, piece, line - first_line))
    ]
    fates += _dropped(folder, manifest, name, line)
    if not fates:
        raise InputError(
            f"{name}:{line}: release {manifest.release} has no record that starts there. "
            "The line is blank, a header, inside a longer record, or past the file's end."
        )
    return fates[0] | ({"also": fates[1:]} if fates[1:] else {})


def split_place(place: str) -> tuple[str, int]:
    given, _, number = place.rpartition(":")
    if not given or not number.isascii() or not number.isdigit() or not 1 <= int(number) < 2**63:
        raise InputError(
            f"{redact(place)!r} is not a record. Give FILE:LINE, with the line counted from 1, such as a.jsonl:3."
        )
    return redact(given), int(number)


def full_name(given: str, names: list[str], manifest: Manifest) -> str:
    """A file may be named by the end of its path, if that fits no other."""
    given = given.removeprefix("./")
    found = [given] if given in names else sorted({name for name in names if name.endswith(f"/{given}")})
    if len(found) == 1:
        return found[0]
    cause = "several files end so" if found else f"release {manifest.release} read no such file"
    raise InputError(f"{given}: {cause}. Name one as the release does: {', '.join((found or names)[:_NAMES_SHOWN])}.")


def _pieces_with(inputs: Any, name: str, line: int) -> Iterator[tuple[int, int, int]]:
    """For each source that has the file, the part, piece and first line of the last pieces that start by that line.

    A file that cannot be cut, such as a compressed one, is one piece in all of its parts.
    """
    last: dict[int, list[tuple[int, int, int]]] = {}
    for part, pieces in enumerate(inputs["parts"]):
        for piece, (file, first_line) in enumerate(pieces):
            if inputs["files"][file]["name"] == name and first_line <= line:
                if file not in last or last[file][0][2] != first_line:
                    last[file] = []
                last[file].append((part, piece, first_line))
    return chain.from_iterable(last.values())


def _rows_with(folder: Folder, split: Split, part: int, piece: int, line: int) -> dict[str, Any]:
    """The record's `rows` and carried columns, if the split has it."""

    def read(file: File) -> dict[str, Any]:
        return unpack(bytes(folder.read_checked(file)))

    if (number := bisect_right(split.shards, part, key=lambda shard: shard.part) - 1) < 0:
        return {}
    shard = split.shards[number]
    origins = read(shard.origins)
    is_it = (origins["piece"] == piece) & (origins["line"] == line) & (origins.get("part", 0) == part - shard.part)
    if not is_it.any():
        return {}
    plan = read(shard.plan)
    spans = np.flatnonzero(is_it[plan["document"]])
    in_shard = np.unique(np.searchsorted(plan["offsets"], spans, side="right") - 1)
    rows = (_rows_before(split, number) + in_shard).tolist()
    return {"rows": rows, **carried_in(origins)(int(is_it.argmax()))}


def _rows_before(split: Split, number: int) -> int:
    if isinstance(split.shards, IndexedShards):
        return split.shards.rows_before(number)
    return sum(shard.rows for shard in split.shards[:number])


def _dropped(folder: Folder, manifest: Manifest, name: str, line: int) -> Iterator[dict[str, Any]]:
    """Every entry starts with its file and line, so they are searched for as bytes."""
    start = json.dumps({"file": name, "line": line}, ensure_ascii=False).encode().removesuffix(b"}") + b","
    for file in manifest.dropped_files:
        content, end = bytes(folder.read_checked(file)), 0
        while (at := content.find(start, end)) >= 0:
            entry = json.loads(content[at : (end := content.index(b"\n", at))])
            yield {"kept": False} | {key: value for key, value in entry.items() if key not in ("file", "line")}
