"""From every part's results to the manifest of a release."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from tempfile import NamedTemporaryFile

from tokenmill.errors import InputError, TokenmillError
from tokenmill.ledger import Ledger, RecordCounts, TokenCounts
from tokenmill.manifest import Column, LabelMap, Manifest, SavedTokenizer, Shard, Split
from tokenmill.recipe.layouts import Buckets
from tokenmill.releases.inputs import Inputs
from tokenmill.steps.bucket import Ordered, bucketed_field, choose_buckets
from tokenmill.steps.job import Job
from tokenmill.steps.load import read_rejects
from tokenmill.steps.write import WrittenPart
from tokenmill.storage.folder import File, map_file
from tokenmill.storage.store import Store, release_id


@dataclass(frozen=True)
class Built:
    """What the steps of a build have made. None of it is visible to readers until it is published."""

    job: Job
    tokenizers: dict[str, SavedTokenizer]
    labels: dict[str, LabelMap]
    columns: tuple[Column, ...]
    parts: list[WrittenPart]
    orders: Mapping[tuple[int, str], Ordered]


def assemble(built: Built) -> Manifest:
    job, recipe, store = built.job, built.job.recipe, built.job.store
    ledger = sum(map(_ledger, built.parts), Ledger())
    if imbalance := ledger.imbalance():
        raise TokenmillError(f"The ledger does not balance: {imbalance}. Nothing was published. Please report this.")
    if not any(part.shards for part in built.parts):
        raise _nothing_left(job, ledger)
    by = bucketed_field(job)
    manifest = Manifest(
        release="",
        recipe=recipe.stored(),
        layout=recipe.layout.model_copy(update={"by": by} if by else {}),
        formats=recipe.formats,
        columns=built.columns,
        sources=job.sources,
        splits={name: _split(built, name) for name in recipe.split_names},
        tokenizers=built.tokenizers,
        field_tokenizers=recipe.field_tokenizers,
        labels=built.labels,
        ledger=ledger,
        inputs=store.ship_one("inputs.json", [_inputs(built).dump()]),
        dropped=_list_dropped(built.parts, store) if ledger.records.dropped else None,
    )
    return manifest.model_copy(update={"release": release_id(manifest.model_dump_json())})


def _ledger(part: WrittenPart) -> Ledger:
    windowed, stored = part.laid.windowed, part.laid.encoded.part.stored
    records = RecordCounts(
        read=stored.records + stored.rejected,
        kept=windowed.records.kept,
        dropped=windowed.records.dropped | {"bad_record": stored.rejected},
    )
    tokens = sum((planned.tokens for planned in windowed.splits.values()), TokenCounts())
    for shard in part.shards.values():
        written = next(iter(shard.values()))
        tokens += TokenCounts(written=written.tokens, padding=written.padding)
    return Ledger(records=records, tokens=tokens)


def _nothing_left(job: Job, ledger: Ledger) -> InputError:
    dropped = ledger.records.dropped
    reasons = ", ".join(f"{count:,} as {reason}" for reason, count in dropped.items())
    if filters := [name for name in job.recipe.annotate if name in dropped]:
        return job.origin.error(
            f"annotate.{filters[-1]}",
            f"every record was dropped ({reasons}). Widen min and max; the scores are kept for the next run",
        )
    cause = f"all were dropped ({reasons})" if not ledger.records.kept else "the texts give no tokens"
    return InputError(f"{job.sources[0].name}: no usable record: {cause}. Check the column, `clean` and the layout.")


def _split(built: Built, name: str) -> Split:
    parts = [part for part in built.parts if name in part.shards]
    shards, longest = [], dict[str, int]()
    for part in parts:
        planned, source = part.laid.windowed.splits[name], part.laid.encoded.part
        written = next(iter(part.shards[name].values()))
        longest = {column: max(most, longest.get(column, 0)) for column, most in written.longest.items()}
        shard = Shard(
            source=source.source,
            part=source.index,
            rows=planned.rows,
            tokens=written.tokens,
            plan=planned.plan,
            origins=planned.origins,
            files={format: some.files for format, some in part.shards[name].items()},
            groups=planned.groups,
        )
        shards.append(shard)
    split = Split(rows=sum(shard.rows for shard in shards), shards=tuple(shards), longest=longest)
    layout = built.job.recipe.layout
    if not isinstance(layout, Buckets) or not shards:
        return split
    orders = [built.orders[shard.part, name] for shard in shards]
    histograms = [
        {key: array.copy() for key, array in built.job.store.read_arrays(order.histogram).items()} for order in orders
    ]
    buckets, rows = choose_buckets(layout, built.columns, histograms)
    shards = [
        shard.model_copy(update={"order": order.order, "bucket_rows": counts})
        for shard, order, counts in zip(shards, orders, rows, strict=True)
    ]
    return split.model_copy(update={"shards": tuple(shards), "buckets": buckets})


def _inputs(built: Built) -> Inputs:
    listing = built.job.listing
    number = {(file.source, file.name): index for index, file in enumerate(listing)}
    parts = [part.laid.encoded.part for part in built.parts]
    return Inputs(
        listing, [[(number[part.source, at.file.name], at.first_line) for at in part.pieces] for part in parts]
    )


def _list_dropped(parts: Sequence[WrittenPart], store: Store) -> File:
    """By way of a temporary file, since a corpus with many duplicates has a list too long for memory."""
    with NamedTemporaryFile("w", encoding="utf-8", newline="", prefix="tokenmill-dropped-") as spool:
        for part in parts:
            spool.writelines(_dropped(part, store))
        spool.flush()
        return store.ship_one("dropped.jsonl", [map_file(spool.name)])


def _dropped(written: WrittenPart, store: Store) -> Iterator[str]:
    """One JSON line for each dropped record of a part, in the order of files and lines."""
    part, windowed = written.laid.encoded.part, written.laid.windowed
    entries = [
        (piece, line, f'"bad_record", "detail": {json.dumps(message, ensure_ascii=False)}')
        for piece, line, message in read_rejects(part.stored, store)
    ]
    if windowed.dropped:
        columns = store.read_arrays(windowed.dropped)
        reasons = ["", *map(json.dumps, windowed.reasons)]
        why: Sequence[str] = [reasons[reason] for reason in columns["reason"].tolist()]
        entries += zip(columns["piece"].tolist(), columns["line"].tolist(), why, strict=True)
    places = [(json.dumps(at.file.name, ensure_ascii=False), at.first_line) for at in part.pieces] if entries else []
    for piece, line, reason in sorted(entries):
        yield f'{{"file": {places[piece][0]}, "line": {places[piece][1] + line}, "reason": {reason}}}\n'
