"""Rows of a dataset as text, for the report and for `inspect`."""

from collections.abc import Iterator

import numpy as np

from tokenmill.dataset import Dataset
from tokenmill.display import shorten, some
from tokenmill.manifest import Manifest
from tokenmill.report.blocks import Samples
from tokenmill.storage.folder import Folder

_ROWS = 4
_MOST_TOKENS = 400
_MOST_CHARACTERS = 600


def sample_rows(folder: Folder, manifest: Manifest) -> Samples:
    split = next(name for name, split in manifest.splits.items() if split.rows)
    dataset = Dataset(folder.url, split, release=manifest.release)
    rows = np.unique(np.linspace(0, len(dataset) - 1, _ROWS).astype(np.int64)).tolist()
    return Samples([sample for row in rows for sample in _samples(dataset, row)])


def _samples(dataset: Dataset, row: int) -> Iterator[tuple[str, str]]:
    """A field's name is in the heading: before its text, it would set that text's direction."""
    heading = f"{dataset.split} row {row:,}, from {origins(dataset, row)}"
    if dataset.manifest.layout.row_length:
        yield heading, decoded(dataset, row)
        return
    for number, (name, text) in enumerate(_fields(dataset, row)):
        yield f"its {name}" if number else f"{heading}: its {name}", shorten(text, _MOST_CHARACTERS)


def origins(dataset: Dataset, row: int) -> str:
    return some([f"{span['file']}:{span['line']}" for span in dataset.trace(row)], 2) or "no record: it fills a lane"


def decoded(dataset: Dataset, row: int) -> str:
    values = dataset[row]
    if dataset.manifest.layout.row_length:
        ids = values["input_ids"][: min(values["length"], _MOST_TOKENS)]
        return shorten(dataset.tokenizer.decode(ids), _MOST_CHARACTERS)
    return "\n".join(f"{name}: {shorten(text, _MOST_CHARACTERS)}" for name, text in _fields(dataset, row))


def _fields(dataset: Dataset, row: int) -> Iterator[tuple[str, str]]:
    for name, value in dataset[row].items():
        items = np.atleast_1d(value)[:_MOST_TOKENS]
        if name in dataset.manifest.field_tokenizers:
            yield name, dataset.tokenizers[name].decode(items)
        elif name in dataset.labels:
            names = dataset.labels[name]
            yield name, " ".join(names[item] if 0 <= item < len(names) else str(item) for item in items.tolist())
        else:
            yield name, " ".join(f"{item:g}" for item in items[:12].tolist()) + " …" * (len(items) > 12)
