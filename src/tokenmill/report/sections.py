"""The report's sections, from a published release and the steps that built it."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from tokenmill.core.blocks import Block, Cell, Quoted, Section, Table
from tokenmill.core.chart import Histogram
from tokenmill.core.display import plural, share, size, some
from tokenmill.core.settings import TRAIN
from tokenmill.report.curation import curation_sections, hidden, with_distinct_keys
from tokenmill.report.loss import loss_gist, loss_tables
from tokenmill.report.mixing import mix_table
from tokenmill.report.padding import BATCH, padding_needed
from tokenmill.report.quality import TokenizerQuality, tokenizer_quality
from tokenmill.report.rows import sample_rows
from tokenmill.report.summary import Summary
from tokenmill.shards.ledger import Ledger
from tokenmill.shards.manifest import Manifest, Split
from tokenmill.stages.build import Build
from tokenmill.stages.parts import BINS_PER_OCTAVE
from tokenmill.stages.publish import Release

_MOST_SHARDS = 500
_MOST_LABELS = 200
_MOST_PARTS = 64
_OTHER_KEYS = ("summary", "progress", "changes", "recipe")
"""Those of artifacts and parts of the page that are no sections."""


def sections(build: Build, release: Release, summary: Summary) -> list[Section]:
    """The leading ones come first: the mix, or else the sources; and the funnel, or else the ledger."""
    manifest, records = release.manifest, summary.records
    tokenizers, lengths = tokenizer_quality(build, release), _lengths(build, release)
    shards = sum(len(split.shards) for split in manifest.splits.values())
    mix = Section("mix", "Mix", list(map(mix_table, summary.mix if manifest.mix else ())), leading=True)
    sources = Section(
        "sources",
        "Sources and splits",
        [_sources(build, release), _splits(manifest)],
        f"{plural(len(manifest.sources), 'source')}, {plural(len(manifest.splits), 'split')}",
        leading=not manifest.mix,
    )
    kept = f"{records.kept:,} of {plural(records.read, 'record')} kept"
    details = [
        Section("ledger", "Ledger and steps", list(_ledger(summary)), kept, leading=not build.recipe.process),
        Section("lengths", "Document lengths", [lengths], f"up to {plural(release.figures.lengths.longest, 'token')}"),
        Section("tokenizer", "Tokenizer", list(map(_tokenizer, tokenizers)), some([*map(_vocabulary, tokenizers)])),
        Section("buckets", "Buckets", list(_buckets(release))),
        Section("labels", "Labels", [_labels(release, field) for field in manifest.labels]),
        Section("loss", "Loss", list(loss_tables(manifest)), loss_gist(manifest)),
        Section("rows", "Decoded rows", [sample_rows(build.store.output, manifest)]),
        Section("shards", "Shards", [_shards(manifest)], plural(shards, "shard")),
    ]
    taken = [*_OTHER_KEYS, *(section.key for section in [mix, sources, *details])]
    is_sample = len(release.sample) < release.part_count
    of_operators = curation_sections(build, release.sample, release.figures.tallies, records, is_sample=is_sample)
    curation = with_distinct_keys(of_operators, taken)
    every = [hidden(one, build.schema.operations) for one in [mix, sources, *curation, *details] if one.blocks]
    return sorted(every, key=lambda section: not section.leading)


def _vocabulary(tokenizer: TokenizerQuality) -> str:
    return f"{tokenizer.kind} with {tokenizer.vocab_size:,} entries"


def _ledger(summary: Summary) -> Iterator[Block]:
    records, tokens = summary.records, summary.tokens
    dropped: list[Sequence[Cell]] = [
        (f"− dropped: {reason}", count) for reason, count in records.dropped_by_operator().items()
    ]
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


def _lengths(build: Build, release: Release) -> Histogram:
    histogram = release.figures.lengths.histogram
    first, counts = min(histogram), [histogram.get(at, 0) for at in range(max(histogram) + 1)]
    # Short lengths leave some bins without a whole number. Rounding the edges up closes those gaps.
    edges = np.ceil(2 ** (np.arange(first, len(counts) + 1) / BINS_PER_OCTAVE))
    marks = [("row length", length)] if (length := release.manifest.layout.row_length) else []
    return Histogram(
        edges.tolist(),
        counts[first:],
        "tokens in a document",
        "documents",
        True,
        marks,
        _median_and_longest(build, release),
    )


def _median_and_longest(build: Build, release: Release) -> str:
    """The median is that of some parts, of a large build."""
    step = -(-len(release.sample) // _MOST_PARTS)
    longest = release.figures.lengths.longest
    if not (drafts := [draft for part in release.sample[::step] for draft in part.shards.values()]):
        return f"The longest document has {plural(longest, 'token')}."
    stored = (build.store.read_arrays(draft.lengths) for draft in drafts)
    lengths = [np.sum([one[f"of {name}"] for name in build.recipe.token_fields], axis=0) for one in stored]
    for dropped in (part.accounts.dropped for part in release.sample[::step] if part.accounts.dropped):
        too_long = build.store.read_arrays(dropped)["length"]
        lengths.append(too_long[too_long > 0])
    about = "about " * (step > 1 or len(release.sample) < release.part_count)
    median = round(np.median(np.concatenate(lengths)))
    return f"The median document has {about}{plural(median, 'token')}, and the longest {longest:,}."


def _sources(build: Build, release: Release) -> Table:
    manifest, rows = release.manifest, list[list[Cell]]()
    train = manifest.splits.get(TRAIN, Split(rows=0, shards=()))
    train_rows = Counter[int]()
    for page in train.pages:
        train_rows[page.source] += page.rows
    for index, source in enumerate(manifest.sources):
        files = build.corpus.files[index]
        ledger = release.figures.ledgers.get(index, Ledger())
        kept, tokens = ledger.records.kept, ledger.tokens.written
        rows.append(
            [Quoted(source.name), len(files), size(sum(f.size for f in files)), kept, tokens, train_rows[index]]
        )
    header = ["Source", "files", "size", "records kept", "tokens", "train rows"]
    if not (mixing := _mixing(manifest, train)):
        return Table(header, rows)
    header += ["share of an epoch's rows", "share of its tokens", "times each row is given", "times in dataset(ds)"]
    return Table(header, [[*row, *shares] for row, shares in zip(rows, mixing, strict=True)])


def _mixing(manifest: Manifest, train: Split) -> list[list[Cell]]:
    """Weights choose rows, and one source's rows may hold many more tokens than another's.

    A loader's epoch has as many rows as the split. That of `dataset(ds)` is as long as it takes to give every row.
    """
    rows, tokens = np.zeros((2, len(manifest.sources)))
    for page in train.pages:
        rows[page.source] += page.rows
        tokens[page.source] += page.tokens
    weights = np.array([source.weight or 0 for source in manifest.sources]) * (rows > 0)
    if not weights.any():
        return []
    times = weights / weights.sum() * train.rows / np.maximum(rows, 1)
    given, until_all = times * tokens, times / times[weights > 0].min()
    return [
        [share(weights[at], weights.sum()), share(given[at], given.sum()), f"{times[at]:.2f}", f"{until_all[at]:.2f}"]
        for at in range(len(rows))
    ]


def _splits(manifest: Manifest) -> Table:
    rows = [(Quoted(name), len(split.shards), split.rows, split.tokens) for name, split in manifest.splits.items()]
    return Table(["Split", "shards", "rows", "tokens"], rows)


def _tokenizer(tokenizer: TokenizerQuality) -> Table:
    rows = [
        (
            Quoted(name),
            f"{totals.kept_size / totals.kept_tokens:.2f}" if totals.kept_tokens else "none kept",
            share(totals.unknown, totals.tokens) if totals.tokens else "",
            totals.deleted,
            share(totals.exact, totals.sampled) if totals.sampled else "",
            totals.sampled,
        )
        for name, totals in tokenizer.sources.items()
    ]
    caption = (
        f"{tokenizer.name}: {tokenizer.kind}, with {tokenizer.vocab_size:,} entries, of which {tokenizer.unused:,} are "
        f"unused in this data. Engine: {tokenizer.engine}. {tokenizer.total.sampled:,} of {tokenizer.total.records:,} "
        f"texts were decoded again; of a long one, a passage. {tokenizer.note or ''}"
    )
    header = ["Source", "bytes per token", "unknown", "characters deleted", "decode back exactly", "documents sampled"]
    return Table(header, rows, caption)


def _buckets(release: Release) -> Iterator[Table]:
    manifest = release.manifest
    if (by := manifest.layout.bucketed_by) is None:
        return
    for name, split in manifest.splits.items():
        if split.buckets:
            bucketed, random = padding_needed(split.buckets, release.histograms[name])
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
    for split, fields in release.figures.labels.items():
        counts[split].update(fields[field])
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
        for number, shard in enumerate(split.shards[:_MOST_SHARDS])
    ]
    count = sum(len(split.shards) for split in manifest.splits.values())
    caption = f"The first {_MOST_SHARDS} of {count:,}." if count > _MOST_SHARDS else ""
    return Table(["Shard", "source", "rows", "tokens", *manifest.formats], rows[:_MOST_SHARDS], caption, name="shards")
