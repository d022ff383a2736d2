"""The report's sections, from a published release and the steps that built it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import zip_longest

import numpy as np

from tokenmill.display import share, size
from tokenmill.engine.results import BINS_PER_OCTAVE, DraftShard
from tokenmill.manifest import Manifest, Split
from tokenmill.report.blocks import Block, Cell, Quoted, Section, Table
from tokenmill.report.chart import Histogram
from tokenmill.report.padding import BATCH, padding_needed
from tokenmill.report.quality import TokenizerQuality, tokenizer_quality
from tokenmill.report.rows import sample_rows
from tokenmill.report.summary import Summary
from tokenmill.settings import TRAIN
from tokenmill.steps.bucket import orders_of
from tokenmill.steps.build import Build
from tokenmill.steps.publish import Release

_MOST_SHARDS = 500
_MOST_LABELS = 200


def sections(build: Build, release: Release, summary: Summary) -> list[Section]:
    manifest = release.manifest
    every = [
        Section("summary", "Ledger and steps", list(_ledger(summary))),
        Section("lengths", "Document lengths", [_lengths(release)]),
        Section("sources", "Sources and splits", [_sources(build, release), _splits(manifest)]),
        Section("tokenizer", "Tokenizer", [_tokenizer(tokenizer) for tokenizer in tokenizer_quality(build, release)]),
        *(use.operator.section(use, list(filter(use.covers, release.parts))) for use in build.operations),
        Section("buckets", "Buckets", list(_buckets(build, release))),
        Section("labels", "Labels", [_labels(release, field) for field in manifest.labels]),
        Section("rows", "Decoded rows", [sample_rows(build.store.output, manifest)]),
        Section("shards", "Shards", [_shards(manifest)]),
    ]
    return [section for section in every if section and section.blocks]


def _drafts(release: Release) -> Iterator[tuple[str, DraftShard]]:
    return (split for part in release.parts for split in part.shards.items())


def _ledger(summary: Summary) -> Iterator[Block]:
    records, tokens = summary.records, summary.tokens
    dropped: list[Sequence[Cell]] = [(f"− dropped: {reason}", count) for reason, count in records.dropped.items()]
    yield Table(["Records", "count"], [("read", records.read), *dropped, ("= kept", records.kept)])
    yield Table(
        ["Tokens", "count"],
        [
            ("encoded", tokens.encoded),
            ("+ added", tokens.added),
            ("+ repeated", tokens.repeated),
            ("− truncated", tokens.truncated),
            ("= written", tokens.written),
            ("padding, apart", tokens.padding),
        ],
    )
    yield Table(["Steps", "ran", "cached"], [(stage, n.ran, n.cached) for stage, n in summary.steps.items()])


def _lengths(release: Release) -> Histogram:
    counts = list(map(sum, zip_longest(*(draft.histogram for _, draft in _drafts(release)), fillvalue=0)))
    first = next(index for index, count in enumerate(counts) if count)
    # Short lengths leave some bins without a whole number. Rounding the edges up closes those gaps.
    edges = np.ceil(2 ** (np.arange(first, len(counts) + 1) / BINS_PER_OCTAVE))
    marks = [("row length", length)] if (length := release.manifest.layout.row_length) else []
    return Histogram(edges.tolist(), counts[first:], "tokens in a document", "documents", log=True, marks=marks)


def _sources(build: Build, release: Release) -> Table:
    manifest = release.manifest
    train = manifest.splits.get(TRAIN, Split(rows=0, shards=()))
    drawn = {index: sum(s.rows for s in train.shards if s.source == index) for index in range(len(manifest.sources))}
    weights = sum(source.weight or 0 for index, source in enumerate(manifest.sources) if drawn[index])
    rows = []
    for index, source in enumerate(manifest.sources):
        files = build.corpus.files[index]
        kept = sum(p.accounts.records.kept for p in release.parts if p.accounts and p.source == index)
        tokens = sum(s.tokens for split in manifest.splits.values() for s in split.shards if s.source == index)
        row: list[Cell] = [
            Quoted(source.name),
            len(files),
            size(sum(f.size for f in files)),
            kept,
            tokens,
            drawn[index],
        ]
        if weights:
            part = (source.weight or 0) / weights if drawn[index] else 0
            row += [share(part, 1), f"{part * train.rows / max(drawn[index], 1):.2f}"]
        rows.append(row)
    header = ["Source", "files", "size", "records kept", "tokens", "train rows"]
    return Table(header + (["share of an epoch", "times each row is given"] if weights else []), rows)


def _splits(manifest: Manifest) -> Table:
    rows = [
        (Quoted(name), len(split.shards), split.rows, sum(shard.tokens for shard in split.shards))
        for name, split in manifest.splits.items()
    ]
    return Table(["Split", "shards", "rows", "tokens"], rows)


def _tokenizer(tokenizer: TokenizerQuality) -> Table:
    rows = [
        (
            Quoted(name),
            f"{totals.bytes_per_token:.2f}",
            share(totals.unknown, totals.tokens),
            share(totals.exact, totals.sampled),
            totals.sampled,
        )
        for name, totals in tokenizer.sources.items()
    ]
    caption = (
        f"{tokenizer.name}: {tokenizer.vocab_size:,} entries, of which {tokenizer.unused:,} are unused in this data. "
        f"Engine: {tokenizer.engine}. {tokenizer.note or ''}"
    )
    return Table(["Source", "bytes per token", "unknown", "decode back exactly", "documents sampled"], rows, caption)


def _buckets(build: Build, release: Release) -> Iterator[Table]:
    manifest = release.manifest
    if (by := manifest.layout.bucketed_by) is None:
        return
    for name, split in manifest.splits.items():
        if split.buckets:
            orders = orders_of(split, name, release.parts)
            bucketed, random = padding_needed(split.buckets, [order.histogram for order in orders], build.store)
            rows = [(f"{b.start:,} to {b.longest[by]:,}", b.rows, share(b.rows, split.rows)) for b in split.buckets]
            caption = (
                f"{name}: batches of {BATCH} are expected to need {bucketed:,.0f} tokens of padding in an epoch, "
                f"where random batches need {random:,.0f}. That saves {share(random - bucketed, random)}."
            )
            yield Table([f"Length of {by}", "rows", "share"], rows, caption)


def _labels(release: Release, field: str) -> Table:
    manifest = release.manifest
    names = manifest.labels[field].names
    counts: dict[str, Counter[int]] = {split: Counter() for split in manifest.splits}
    for split, draft in _drafts(release):
        counts[split].update(draft.labels[field])
    total = sum(counts.values(), Counter[int]())
    ids = sorted({*range(len(names)), *total}, key=lambda label: (-total[label], label))
    rows = [
        (Quoted(names[label] if 0 <= label < len(names) else label), label, *(n[label] for n in counts.values()))
        for label in ids[:_MOST_LABELS]
    ]
    shown = f"; the {_MOST_LABELS} commonest are shown" if len(ids) > _MOST_LABELS else ""
    return Table(["Label", "id", *counts], rows, f"{field}: {len(ids):,} labels{shown}.")


def _shards(manifest: Manifest) -> Table:
    rows: list[Sequence[Cell]] = [
        (
            Quoted(f"{name}/{number:05}"),
            Quoted(manifest.sources[shard.source].name),
            shard.rows,
            shard.tokens,
            *(size(sum(file.size for file in shard.files[format].values())) for format in manifest.formats),
        )
        for name, split in manifest.splits.items()
        for number, shard in enumerate(split.shards)
    ]
    caption = f"The first {_MOST_SHARDS} of {len(rows):,}." if len(rows) > _MOST_SHARDS else ""
    return Table(["Shard", "source", "rows", "tokens", *manifest.formats], rows[:_MOST_SHARDS], caption, name="shards")
