"""Publish: from every part's results to a manifest, which then becomes the current release."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tokenmill.engine.part import Part, whole_corpus
from tokenmill.engine.results import Vocabulary
from tokenmill.engine.stage import Product
from tokenmill.errors import InputError, TokenmillError
from tokenmill.ledger import BAD_RECORD, Ledger, RecordCounts, TokenCounts
from tokenmill.manifest import Manifest, Shard, Split
from tokenmill.operators.funnel import tally_parts
from tokenmill.releases.announcement import Announcement
from tokenmill.releases.differences import differences, newly_held_out
from tokenmill.releases.inputs import Inputs
from tokenmill.releases.publish import publish
from tokenmill.steps.bucket import with_buckets
from tokenmill.steps.build import Build
from tokenmill.steps.dropped import list_dropped
from tokenmill.steps.load import refuse_useless
from tokenmill.storage.store import release_id


@dataclass(frozen=True, eq=False)
class Release(Product):
    """A release that has been published, and the parts that it was made of.

    `changes` and `newly_held_out` compare it with the release that was current when the build began. `tallies` has
    each operator's figures.
    """

    manifest: Manifest
    parts: Sequence[Part]
    changes: tuple[str, ...]
    newly_held_out: int
    tallies: Mapping[str, Counter[str]]


def publish_parts(build: Build, parts: Iterable[Part]) -> Release:
    ordered = whole_corpus(parts, "Publishing")
    refuse_useless(build, ordered)
    manifest = _assemble(build, ordered, _vocabulary_of(ordered))
    history, held_out = build.history, newly_held_out(build.history, manifest)
    announcement = Announcement(
        release=manifest.release,
        replaces=history.previous.release if history.previous else None,
        changes=tuple(differences(history, manifest, held_out)),
    )
    publish(manifest, build.performer.journal.keys(), build.store, announcement)
    return Release(manifest, ordered, announcement.changes, held_out, tally_parts(build.operations, ordered))


def _vocabulary_of(parts: Sequence[Part]) -> Vocabulary:
    """The one that all the parts were encoded with, once it is sure that they are all written."""
    first = parts[0].vocabulary
    for part in parts:
        written = all(shard.written or not shard.rows for shard in part.shards.values())
        if first is None or part.vocabulary is None or part.accounts is None or not written:
            raise part.lacks("write")
        if (part.vocabulary.tokenizers, part.vocabulary.labels) != (first.tokenizers, first.labels):
            raise InputError(f"{part.label} and {parts[0].label} have different tokenizers. Encode all with one.")
    assert first is not None
    return first


def _assemble(build: Build, parts: Sequence[Part], vocabulary: Vocabulary) -> Manifest:
    recipe, store = build.recipe, build.store
    ledger = sum(map(_ledger, parts), Ledger())
    if imbalance := ledger.imbalance():
        raise TokenmillError(f"The ledger does not balance: {imbalance}. Nothing was published. Please report this.")
    if not any(shard.rows for part in parts for shard in part.shards.values()):
        raise _nothing_left(build, ledger)
    columns = build.row_columns(vocabulary)
    splits = {name: _split(parts, name) for name in recipe.split_names}
    loss: dict[str, Counter[str]] = {}
    for name, counts in (item for part in parts for shard in part.shards.values() for item in shard.loss.items()):
        loss.setdefault(name, Counter()).update(counts)
    manifest = Manifest(
        version=2 if loss else 1,
        release="",
        recipe=build.history.recipe_with_ranges(),
        layout=recipe.filled_layout,
        formats=recipe.formats,
        columns=columns,
        sources=build.corpus.sources,
        splits={
            name: with_buckets(split, name, parts, recipe.filled_layout, columns) for name, split in splits.items()
        },
        tokenizers=vocabulary.tokenizers,
        field_tokenizers=recipe.field_tokenizers,
        labels=vocabulary.labels,
        ledger=ledger,
        loss={name: dict(counts) for name, counts in loss.items()} or None,
        inputs=store.ship_one("inputs.json", [_inputs(build, parts).dump()]),
        dropped=list_dropped(parts, store) if ledger.records.dropped else None,
    )
    return manifest.model_copy(update={"release": release_id(manifest.model_dump_json())})


def _ledger(part: Part) -> Ledger:
    assert part.accounts is not None
    counted, bad = part.accounts.records, part.rejects.count
    records = RecordCounts(read=part.records, kept=counted.kept, dropped=counted.dropped)
    tokens = sum((shard.tokens for shard in part.shards.values()), TokenCounts())
    for shard in part.shards.values():
        if written := next(iter(shard.written.values()), None):
            tokens += TokenCounts(written=written.tokens, padding=written.padding)
    return Ledger(records=records + RecordCounts(read=bad, dropped={BAD_RECORD: bad}), tokens=tokens)


def _nothing_left(build: Build, ledger: Ledger) -> InputError:
    dropped = ledger.records.dropped
    reasons = ", ".join(f"{count:,} as {reason}" for reason, count in dropped.items())
    for use in reversed(build.operations):
        if use.operator.thresholds and dropped.keys() & use.operator.reasons(use.name):
            keys = " and ".join(key for key in type(use.operator).model_fields if key in use.operator.thresholds)
            problem = f"every record was dropped ({reasons}). Widen {keys}; the scores are kept for the next run"
            return build.origin.error(use.key, problem)
    cause = f"all were dropped ({reasons})" if not ledger.records.kept else "the texts give no tokens"
    source = build.corpus.sources[0].name
    return InputError(f"{source}: no usable record: {cause}. Check the column, `clean` and the layout.")


def _split(parts: Sequence[Part], name: str) -> Split:
    shards, longest = [], dict[str, int]()
    for number, part in enumerate(parts):
        if not (draft := part.shards.get(name)) or not draft.rows:
            continue
        written = next(iter(draft.written.values()))
        longest = {column: max(most, longest.get(column, 0)) for column, most in written.longest.items()}
        shard = Shard(
            source=part.source,
            part=number,
            rows=draft.rows,
            tokens=written.tokens,
            plan=draft.plan,
            origins=draft.origins,
            files={format: some.files for format, some in draft.written.items()},
            groups=draft.groups,
        )
        shards.append(shard)
    return Split(rows=sum(shard.rows for shard in shards), shards=tuple(shards), longest=longest)


def _inputs(build: Build, parts: Sequence[Part]) -> Inputs:
    return Inputs.of(build.corpus.listing, ((part.source, part.origins.pieces) for part in parts))
