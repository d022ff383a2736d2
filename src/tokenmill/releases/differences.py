"""How a new release differs from the one before it, in lines for people."""

import json
from collections.abc import Iterator

from tokenmill.core.display import plural, shared_start, shorten, some
from tokenmill.core.errors import DamagedError
from tokenmill.releases.history import History
from tokenmill.releases.keys import Change
from tokenmill.releases.splits import count_newly_held_out
from tokenmill.shards.manifest import Manifest
from tokenmill.shards.release_folders import Located

CAN_MOVE_RECORDS = ("seed", "splits", "split_by", "sources", "fields", "clean.normalize")
_SHOWN, _LEAD = 60, 15
"""The characters shown of a value, and how many of those come before a late difference."""


def newly_held_out(history: History, manifest: Manifest) -> int:
    """How many records of the previous release's train split this one holds out."""
    before = history.previous
    could_move = history.refit or any(key.startswith(CAN_MOVE_RECORDS) for key in history.changed_keys)
    if before is None or not could_move:
        return 0
    try:
        return count_newly_held_out(Located(history.output, before), Located(history.output, manifest))
    except DamagedError:  # the previous release is no longer whole
        return 0


def differences(history: History, manifest: Manifest, held_out: int) -> Iterator[str]:
    before = history.previous
    if before is None or before.release == manifest.release:
        return
    for kind in ("added", "edited", "renamed", "removed"):
        if names := [name for name, change in history.changed_files.items() if change == kind]:
            yield f"{plural(len(names), 'file')} {kind}: {some(names)}"
    if keys := [show_change(change) for change in history.changed_values]:
        yield f"recipe keys: {some(keys, 6)}"
    for name, saved in manifest.tokenizers.items():
        if name in before.tokenizers and saved.files != before.tokenizers[name].files:
            yield f"the {name} is not the last release's"
    for name, labels in manifest.labels.items():
        if name in before.labels and labels.names != before.labels[name].names:
            yield f"the labels of {name}: {len(before.labels[name].names):,} before, {len(labels.names):,} now"
    if held_out:
        yield f"{plural(held_out, 'record')} went from train to another split"
    old, new = ({name: split.rows for name, split in one.splits.items()} for one in (before, manifest))
    if rows := [
        f"{name} {old.get(name, 0):,} → {new.get(name, 0):,}" for name in new | old if old.get(name) != new.get(name)
    ]:
        yield f"rows: {some(rows, 6)}"
    records = manifest.ledger.records.kept - before.ledger.records.kept
    yield f"{records:+,} records, {manifest.ledger.tokens.written - before.ledger.tokens.written:+,} tokens"


def show_change(change: Change, after_key: str = "") -> str:
    if change.is_of_an_operator:
        return str(change)
    before, after = ("none" if value is None else json.dumps(value, ensure_ascii=False) for value in change[1:])
    if (shared := shared_start(before, after)) > _SHOWN - _LEAD:  # or both would be cut to the same words
        before, after = (f"…{text[shared - _LEAD :]}" for text in (before, after))
    return f"{change.key}{after_key} {shorten(before, _SHOWN)} → {shorten(after, _SHOWN)}"
