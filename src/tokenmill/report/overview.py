"""What `inspect` says of a dataset. It needs only the release, never the store."""

from collections.abc import Iterator
from typing import Any

from tokenmill.core.display import aligned, literal, size, some
from tokenmill.core.storage.folder import Folder
from tokenmill.loaders.dataset import Dataset
from tokenmill.report.loss import loss_lines
from tokenmill.report.mixing import mix_figures, mix_lines
from tokenmill.report.rows import LEGEND, decoded, has_masks, origins
from tokenmill.shards.manifest import Manifest
from tokenmill.shards.release_folders import Located


def describe_rows(manifest: Manifest) -> str:
    settings = manifest.layout.model_dump(exclude_none=True, exclude={"kind"})
    listed = ", ".join(f"{key} {value}" for key, value in settings.items())
    return f"{manifest.layout.kind}{f' ({listed})' if listed else ''}, as {', '.join(manifest.formats)}"


def facts(manifest: Manifest) -> dict[str, Any]:
    splits = {
        name: {
            "rows": split.rows,
            "shards": len(split.shards),
            "tokens": split.tokens,
            "bytes": sum(page.size for page in split.pages),
        }
        for name, split in manifest.splits.items()
    }
    return {
        **manifest.model_dump(mode="json", include={"release", "version", "layout", "formats", "columns"}),
        "splits": splits,
        "tokenizers": {
            field: manifest.tokenizers[name].model_dump(include={"vocab_size", "eos_id", "pad_id"})
            for field, name in manifest.field_tokenizers.items()
        },
        "labels": {field: labels.names for field, labels in manifest.labels.items()},
        **manifest.ledger.model_dump(),
        **({"loss": manifest.loss} if manifest.loss else {}),
        **({"mix": mix} if (mix := [phase.model_dump() for phase in mix_figures(manifest)]) else {}),
    }


def overview(folder: Folder, manifest: Manifest, split: str | None, rows: int) -> Iterator[str]:
    known = facts(manifest)
    records, tokens = manifest.ledger.records, manifest.ledger.tokens
    dropped = "".join(f", {count:,} dropped as {reason}" for reason, count in records.dropped.items())
    yield from aligned(
        [
            ("release", manifest.release),
            ("layout", describe_rows(manifest)),
            ("columns", ", ".join(f"{column.name} ({column.dtype})" for column in manifest.columns)),
            *(
                ("tokenizer", f"{field}: {saved['vocab_size']:,} entries, end token {saved['eos_id']}")
                for field, saved in known["tokenizers"].items()
            ),
            *(("labels", f"{field}: {some(names, 5)}") for field, names in known["labels"].items()),
            ("records", f"{records.read:,} read, {records.kept:,} kept{dropped}"),
            ("tokens", ", ".join(f"{count:,} {name}" for name, count in tokens)),
            *loss_lines(manifest),
            *mix_lines(list(mix_figures(manifest))),
        ]
    )
    yield ""
    splits = [(name, n["rows"], n["shards"], n["tokens"], size(n["bytes"])) for name, n in known["splits"].items()]
    yield from aligned([("split", "rows", "shards", "tokens", "size"), *splits])
    split = split or next(name for name, some in manifest.splits.items() if some.rows)
    dataset = Dataset(Located(folder, manifest), split)
    if rows and has_masks(manifest):
        yield f"\n{LEGEND}"
    for row in range(min(rows, len(dataset))):
        yield literal(f"\n{dataset.split} row {row}, from ", lines=True) + literal(origins(dataset, row))
        yield from (f"  | {line}" for line in literal(decoded(dataset, row), lines=True).split("\n"))
