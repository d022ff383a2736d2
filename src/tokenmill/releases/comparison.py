"""Two releases, of one dataset or of two, side by side, as `diff` shows them."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Self

from tokenmill.core.display import aligned, literal, plural
from tokenmill.core.frozen import Frozen
from tokenmill.core.settings import TRAIN
from tokenmill.core.storage import arrays
from tokenmill.core.storage.folder import Folder
from tokenmill.releases.differences import show_change
from tokenmill.releases.inputs import Inputs, changed_files
from tokenmill.releases.keys import Change, changes
from tokenmill.releases.splits import RANGES, count_newly_held_out, ranges_in
from tokenmill.shards.manifest import Manifest
from tokenmill.shards.release_folders import Located
from tokenmill.tokenizers.chat_templates import DISPLACED
from tokenmill.tokenizers.export import CONFIG

_MOST_FILES = 20

Counts = dict[str, dict[str, int]]
"""For each thing counted, its `old` and `new` number."""


class Comparison(Frozen):
    """What `diff --json` prints. `moves` says in words how ids and splits have moved."""

    old: str
    new: str
    keys: dict[str, dict[str, Any]]
    files: dict[str, str]
    totals: Counts
    sources: dict[str, Counts]
    splits: dict[str, Counts]
    reasons: Counts
    ids_moved: bool
    splits_moved: bool
    moves: tuple[str, ...]

    @classmethod
    def of(cls, before: Located, after: Located) -> Self:
        both = old, new = before.manifest, after.manifest
        old_keys, new_keys = ({key: value for key, value in one.recipe.items() if key != RANGES} for one in both)
        files = (Inputs.parse(one.folder.read_checked(one.manifest.inputs)).files for one in (before, after))
        (old_sources, old_splits), (new_sources, new_splits) = (_count(*one[:2]) for one in (before, after))
        ids, splits = list(_moved_ids(old, new)), list(_moved_splits(before, after))
        return cls(
            old=old.release,
            new=new.release,
            keys={key: {"old": was, "new": now} for key, was, now in changes(old_keys, new_keys)},
            files=changed_files(*files),
            totals=_beside(*map(_totals, both)),
            sources=_each_beside(old_sources, new_sources),
            splits=_each_beside(old_splits, new_splits),
            reasons=_beside(*(Counter(one.ledger.records.dropped) for one in both)),
            ids_moved=bool(ids),
            splits_moved=bool(splits),
            moves=(*ids, *splits),
        )

    def lines(self) -> list[str]:
        keys = ["  " + show_change(Change(key, one["old"], one["new"]), ":") for key, one in self.keys.items()]
        files = [f"  {name}: {change}" for name, change in self.files.items()]
        if len(files) > _MOST_FILES:
            files[_MOST_FILES:] = [f"  and {len(files) - _MOST_FILES:,} more; --json has all"]
        groups = {
            "all": self.totals,
            **{f"source {name}": counts for name, counts in self.sources.items()},
            **{f"split {name}": counts for name, counts in self.splits.items()},
            "dropped as": self.reasons,
        }
        rows = [
            ("" if at else group, name, one["old"], one["new"], f"{one['new'] - one['old']:+,}".replace("+0", ""))
            for group, counts in groups.items()
            for at, (name, one) in enumerate(counts.items())
        ]
        lines = [
            f"From release {self.old} to {self.new}",
            *(["Recipe keys:", *keys] if keys else ["The recipe is the same."]),
            *(["Files:", *files] if files else ["The files are the same."]),
            *self.moves,
            *([] if self.ids_moved else ["No id has moved."]),
            *([] if self.splits_moved else ["No record has moved between splits."]),
        ]
        return [*map(literal, lines), "", *aligned([("", "", "old", "new", "change"), *rows])]


def _totals(manifest: Manifest) -> Counter[str]:
    ledger = manifest.ledger
    return Counter(read=ledger.records.read, records=ledger.records.kept, tokens=ledger.tokens.written)


def _count(output: Folder, manifest: Manifest) -> tuple[dict[str, Counter[str]], dict[str, Counter[str]]]:
    """The records, rows and tokens of each source, and of each split."""
    sources = {source.name: Counter[str]() for source in manifest.sources}
    splits = {name: Counter[str]() for name in manifest.splits}
    for name, split in manifest.splits.items():
        for shard in split.shards:
            records = len(arrays.unpack(output.read_checked(shard.origins))["line"])
            for counts in (sources[manifest.sources[shard.source].name], splits[name]):
                counts.update(records=records, rows=shard.rows, tokens=shard.tokens)
    return sources, splits


def _beside(old: Counter[str], new: Counter[str]) -> Counts:
    return {name: {"old": old[name], "new": new[name]} for name in dict.fromkeys([*old, *new])}


def _each_beside(old: dict[str, Counter[str]], new: dict[str, Counter[str]]) -> dict[str, Counts]:
    return {name: _beside(old.get(name, Counter()), new.get(name, Counter())) for name in old | new}


def _moved_ids(old: Manifest, new: Manifest) -> Iterator[str]:
    for field in new.field_tokenizers:
        if field in old.field_tokenizers and _vocabulary(old, field) != _vocabulary(new, field):
            yield f"Ids have moved: the field {field} has another tokenizer."
    if not old.field_tokenizers.keys() & new.field_tokenizers.keys() and (
        _vocabulary(old, next(iter(old.field_tokenizers))) != _vocabulary(new, next(iter(new.field_tokenizers)))
    ):
        yield "Ids have moved: the text has another tokenizer."
    for field, labels in new.labels.items():
        if field in old.labels and any(a != b for a, b in zip(old.labels[field].names, labels.names, strict=False)):
            yield f"Ids have moved: the labels of {field} are numbered in another way."


def _vocabulary(manifest: Manifest, field: str) -> dict[str, str]:
    """The digests of a tokenizer's files, but for those that only tell other programs how to use it."""
    files = manifest.tokenizers[manifest.field_tokenizers[field]].files
    return {
        name: file.digest for name, file in files.items() if name != CONFIG and not name.endswith((".jinja", DISPLACED))
    }


def _moved_splits(before: Located, after: Located) -> Iterator[str]:
    old, new = before.manifest, after.manifest
    counts = {
        "from train to a held-out split": count_newly_held_out(before, after),
        "from a held-out split to train": count_newly_held_out(after, before),
        **{
            f"from {name} to another held-out split": count_newly_held_out(before, after, name)
            for name in old.splits
            if name != TRAIN
        },
    }
    yield from (f"Splits have moved: {plural(count, 'record')} went {way}." for way, count in counts.items() if count)
    ranges = ranges_in(old.recipe), ranges_in(new.recipe)
    reseeded = any(ranges) and any(old.recipe.get(key) != new.recipe.get(key) for key in ("seed", "split_by"))
    if not any(counts.values()) and (ranges[0] != ranges[1] or reseeded):
        yield "Splits have moved: they are drawn in another way, though no unchanged file's record has moved."
