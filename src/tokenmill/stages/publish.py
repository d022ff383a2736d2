"""Publish: from every part's results to a manifest, which then becomes the current release."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.storage.store import release_id
from tokenmill.engine.group import Group, all_groups, sample_parts
from tokenmill.engine.part import Part
from tokenmill.engine.results import Vocabulary
from tokenmill.engine.stage import Product
from tokenmill.releases.announcement import Announcement
from tokenmill.releases.differences import differences, newly_held_out
from tokenmill.releases.inputs import Inputs
from tokenmill.releases.publish import publish
from tokenmill.shards.ledger import Ledger
from tokenmill.shards.manifest import MOST_LISTED, Bucket, Manifest, Split
from tokenmill.stages.bucket import Histogram, choose_buckets, split_histograms
from tokenmill.stages.build import Build
from tokenmill.stages.dropped import list_dropped
from tokenmill.stages.figures import Figures
from tokenmill.stages.indexing import index_split
from tokenmill.stages.inventory import Inventory
from tokenmill.stages.load import refuse_useless
from tokenmill.stages.losses import list_reasons, refuse_emptied

_PARTS_IN_SAMPLE = 32


@dataclass(frozen=True, eq=False)
class Release(Product):
    """A release, and what it was made of. It has been published, unless it `is_refused` for its `failed_checks`.

    `sample` has all the parts of a small build, and some of a large one. `figures` are always those of all, and so are
    the `histograms` of a layout with buckets. `changes` and `newly_held_out` compare it with the release that was
    current when the build began.
    """

    manifest: Manifest
    groups: Sequence[Group]
    sample: Sequence[Part]
    figures: Figures
    histograms: Mapping[str, Histogram]
    changes: tuple[str, ...]
    newly_held_out: int
    failed_checks: tuple[str, ...] = ()
    is_refused: bool = False


def publish_parts(build: Build, parts: Iterable[Part | Group]) -> Release:
    groups = all_groups(parts, "Publishing")
    refuse_useless(build, groups)
    vocabulary, histograms = _vocabulary_of(build, groups), split_histograms(build, groups)
    layout, columns = build.recipe.filled_layout, build.row_columns(vocabulary)
    buckets = {split: choose_buckets(layout, columns, histogram) for split, histogram in histograms.items()}
    inventory = Inventory.of(build, groups, buckets)
    manifest = _assemble(build, inventory, vocabulary, buckets)
    history, held_out = build.history, newly_held_out(build.history, manifest)
    announcement = Announcement(
        release=manifest.release,
        replaces=history.previous.release if history.previous else None,
        changes=tuple(differences(history, manifest, held_out)),
    )
    failed = tuple(build.recipe.checks.failures(manifest.ledger, history.previous))
    is_refused = bool(failed) and not build.force
    if not is_refused:
        publish(manifest, build.performer.journal.keys(), build.store, announcement)
    sample = sample_parts(groups, build.store, _PARTS_IN_SAMPLE)
    return Release(
        manifest, groups, sample, inventory.figures, histograms, announcement.changes, held_out, failed, is_refused
    )


def _vocabulary_of(build: Build, groups: Sequence[Group]) -> Vocabulary:
    """The one that all the parts were encoded with."""
    first = groups[0].vocabulary
    for group in groups:
        if first is None or group.vocabulary is None:
            raise next(group.parts(build.store)).lacks("write")
        if (group.vocabulary.tokenizers, group.vocabulary.labels) != (first.tokenizers, first.labels):
            raise InputError(f"{group.label} and {groups[0].label} have different tokenizers. Encode all with one.")
    assert first is not None
    return first


def _assemble(
    build: Build, inventory: Inventory, vocabulary: Vocabulary, buckets: Mapping[str, tuple[Bucket, ...]]
) -> Manifest:
    recipe, store, figures = build.recipe, build.store, inventory.figures
    ledger, columns = figures.ledger, build.row_columns(vocabulary)
    if imbalance := ledger.imbalance():
        raise TokenmillError(f"The ledger does not balance: {imbalance}. Nothing was published. Please report this.")
    if not figures.shards:
        raise _nothing_left(build, ledger)
    is_indexed, splits = max(figures.shards.values()) > MOST_LISTED, {}
    for name in recipe.split_names:
        split = Split(rows=0, longest=figures.longest.get(name, {}), buckets=buckets.get(name, ()))
        if is_indexed and name in figures.shards:
            split = split.model_copy(update={"index": index_split(build, inventory, name, columns)})
        else:
            split = split.model_copy(update={"shards": tuple(one for some in inventory.tables(name) for one in some)})
        splits[name] = split.model_copy(update={"rows": sum(page.rows for page in split.pages)})
    dropped = list_dropped(inventory.dropping, build.performer, in_pieces=is_indexed)
    manifest = Manifest(
        release="",
        recipe=build.history.recipe_with_ranges(),
        layout=recipe.filled_layout,
        formats=recipe.formats,
        columns=columns,
        sources=build.corpus.sources,
        splits=splits,
        tokenizers=vocabulary.tokenizers,
        field_tokenizers=recipe.field_tokenizers,
        labels=vocabulary.labels,
        ledger=ledger,
        loss=figures.loss or None,
        inputs=store.ship_one("inputs.json", [Inputs.of(build.corpus.listing, inventory.pieces()).dump()]),
        dropped=dropped[0] if dropped and not is_indexed else None,
        dropped_pieces=dropped if is_indexed else (),
    )
    return manifest.model_copy(update={"release": release_id(manifest.model_dump_json())}).in_folder(store.output)


def _nothing_left(build: Build, ledger: Ledger) -> InputError:
    refuse_emptied(build, ledger.records)
    cause = (
        f"all were dropped ({list_reasons(ledger.records)})" if not ledger.records.kept else "the texts give no tokens"
    )
    source = build.corpus.sources[0].name
    return InputError(f"{source}: no usable record: {cause}. Check the column, `clean` and the layout.")
