"""Publish: from every part's results to a manifest, which then becomes the current release."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.settings import TRAIN
from tokenmill.engine import grouping
from tokenmill.engine.group import Collection
from tokenmill.engine.journal import StepCounts
from tokenmill.engine.part import RECORDS
from tokenmill.engine.runner import Runner
from tokenmill.fields.chat.field import ChatField
from tokenmill.recipe.mix import dealt_phases, weight_key
from tokenmill.releases.announcement import Announcement
from tokenmill.releases.differences import differences, newly_held_out
from tokenmill.releases.inputs import Inputs
from tokenmill.releases.publish import publish
from tokenmill.releases.soundness import sound_files
from tokenmill.shards.ledger import LONGER_THAN_ROW, Ledger
from tokenmill.shards.manifest import MOST_LISTED, Bucket, Manifest, Phase, Split
from tokenmill.stages.bucket import Histogram, choose_buckets, split_histograms
from tokenmill.stages.build import Build, count_steps
from tokenmill.stages.dropped import list_dropped
from tokenmill.stages.figures import Figures
from tokenmill.stages.indexing import index_split
from tokenmill.stages.inventory import Inventory
from tokenmill.stages.load import refuse_useless
from tokenmill.stages.losses import list_reasons, refuse_emptied
from tokenmill.stages.parts import WindowedPart
from tokenmill.stages.pins import stale_pins
from tokenmill.stages.vocabulary import Vocabulary

_PARTS_IN_SAMPLE = 32
_FEWEST_IN_SAMPLE = 12
_RECORDS_SHOWN_WHOLE = 100_000
_MOST_MISFITS = 0.01


@dataclass(frozen=True, eq=False)
class Release:
    """A release, and what it was made of. It has been published, unless it `is_refused` for its `failed_checks`.

    `sample` has all the parts of a small build, and some of a large one. `figures` are always those of all, and so are
    the `histograms` of a layout with buckets. `changes` and `newly_held_out` compare it with the release that was
    current when the build began.
    """

    manifest: Manifest
    part_count: int
    sample: Sequence[WindowedPart]
    figures: Figures
    histograms: Mapping[str, Histogram]
    changes: tuple[str, ...]
    newly_held_out: int
    failed_checks: tuple[str, ...]
    is_refused: bool
    stale_pins: tuple[str, ...]
    run_notes: tuple[str, ...]
    """Notes on where the steps ran."""
    steps: dict[str, StepCounts]


def publish_parts(run: Runner, build: Build, parts: Collection[WindowedPart], vocabulary: Vocabulary) -> Release:
    refuse_useless(build, parts)
    histograms = split_histograms(run, build.schema, parts)
    layout, columns = build.recipe.filled_layout, build.schema.row_columns(vocabulary.tokenizers)
    buckets = {split: choose_buckets(layout, columns, histogram) for split, histogram in histograms.items()}
    inventory = Inventory.of(run, build.schema, parts, buckets)
    manifest = _assemble(run, build, parts, inventory, vocabulary, buckets)
    history, held_out = build.history, newly_held_out(build.history, manifest)
    announcement = Announcement(
        release=manifest.release,
        replaces=history.previous.release if history.previous else None,
        changes=tuple(differences(history, manifest, held_out)),
    )
    failed = tuple(build.recipe.checks.failures(manifest, history.previous, is_as_before=history.is_as_before))
    is_current = announcement.replaces == manifest.release and not history.was_recovered
    is_refused = bool(failed) and not build.force and not is_current
    stale = tuple(stale_pins(run, build.schema, parts, manifest))
    if not is_refused:
        with sound_files(manifest, build.store, build.started, rehash=build.runtime.rehash):
            publish(manifest, run.journal.keys(), build.store, announcement)
    return Release(
        manifest=manifest,
        part_count=parts.count,
        sample=_sample_of(parts),
        figures=inventory.figures,
        histograms=histograms,
        changes=announcement.changes,
        newly_held_out=held_out,
        failed_checks=failed,
        is_refused=is_refused,
        stale_pins=stale,
        run_notes=tuple(run.executor.notes),
        steps=count_steps(run.journal),
    )


def _sample_of(parts: Collection[WindowedPart]) -> list[WindowedPart]:
    """The parts that the report reads, in every run. Their number bounds what a rebuild spends on it."""
    if parts.count <= grouping.MAX_UNGROUPED_PARTS and parts.totals[RECORDS] <= _RECORDS_SHOWN_WHOLE:
        return parts.sample(parts.count)
    return parts.sample(min(max(parts.count // 8, _FEWEST_IN_SAMPLE), _PARTS_IN_SAMPLE))


def _assemble(
    run: Runner,
    build: Build,
    parts: Collection[WindowedPart],
    inventory: Inventory,
    vocabulary: Vocabulary,
    buckets: Mapping[str, tuple[Bucket, ...]],
) -> Manifest:
    recipe, store, figures = build.recipe, build.store, inventory.figures
    ledger, columns = figures.ledger, build.schema.row_columns(vocabulary.tokenizers)
    if imbalance := ledger.imbalance():
        raise TokenmillError(f"The ledger does not balance: {imbalance}. Nothing was published. Please report this.")
    _refuse_default_length(build, figures)
    if not figures.shards:
        raise _nothing_left(build, ledger)
    is_indexed, splits = max(figures.shards.values()) > MOST_LISTED, {}
    for name in recipe.split_names:
        split = Split(rows=0, longest=figures.longest.get(name, {}), buckets=buckets.get(name, ()))
        if is_indexed and name in figures.shards:
            split = split.model_copy(update={"index": index_split(run, recipe, inventory, name, columns)})
        else:
            split = split.model_copy(update={"shards": tuple(one for some in inventory.tables(name) for one in some)})
        splits[name] = split.model_copy(update={"rows": sum(page.rows for page in split.pages)})
    dropped = list_dropped(run, build.schema, parts, may_cut=is_indexed)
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
        split_pins=build.split_pins,
        mix=_mix_of(build, splits.get(TRAIN)),
        inputs=store.publish_one("inputs.json", [Inputs.of(build.corpus.listing, inventory.pieces()).dump()]),
        dropped=dropped[0] if len(dropped) == 1 else None,
        dropped_pieces=dropped if len(dropped) > 1 else (),
    )
    return manifest.named().in_folder(store.output)


def _mix_of(build: Build, train: Split | None) -> tuple[Phase, ...]:
    recipe, rows = build.recipe, train.sums_by_source("rows") if train else {}
    present = {source.name for number, source in enumerate(build.corpus.sources) if rows.get(number)}
    phases = tuple(dealt_phases(recipe.mix, recipe.sources, recipe.layout))
    for index, phase in enumerate(phases):
        for name in (name for name in phase.weights if name not in present):
            problem = f"{name} has no rows in train, so it cannot give its share. Leave it out, or give it records"
            raise build.origin.error(weight_key(index, name), problem)
    return phases


def _refuse_default_length(build: Build, figures: Figures) -> None:
    """A length that nobody chose must not cost a dataset its long records."""
    layout, records = build.recipe.layout, figures.ledger.records
    if "length" in layout.model_fields_set or not (length := layout.longest_record(whole=True)):
        return
    misfits, longest = records.dropped.get(LONGER_THAN_ROW, 0), figures.lengths.longest
    reached = records.kept + misfits
    for name, field in build.recipe.fields.items():
        if isinstance(field, ChatField) and field.max_length and field.max_length > length:  # the row cuts it sooner
            too_long = sum(figures.too_long.histogram.values())
            misfits, reached = too_long + figures.loss.get(name, {}).get("cut", 0), records.kept + too_long
            longest = field.max_length
    if misfits > _MOST_MISFITS * reached:
        raise build.origin.error(
            "layout",
            f"{misfits:,} of {reached:,} records do not fit in a row of {length:,} tokens, the default. Set "
            f"layout.length: {1 << (longest - 1).bit_length()}, which holds them all, or the length that you train at",
        )


def _nothing_left(build: Build, ledger: Ledger) -> InputError:
    refuse_emptied(build, ledger.records)
    cause = (
        f"all were dropped ({list_reasons(ledger.records)})" if not ledger.records.kept else "the texts give no tokens"
    )
    source = build.corpus.sources[0].name
    return InputError(f"{source}: no usable record: {cause}. Check the column, `clean` and the layout.")
