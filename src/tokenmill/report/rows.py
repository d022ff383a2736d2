"""Rows of a dataset as text, for the report and for `inspect`."""

from collections.abc import Iterator
from itertools import islice, pairwise

import numpy as np

from tokenmill.core.blocks import TRAINED, Samples
from tokenmill.core.display import shorten, some
from tokenmill.core.ragged import Array
from tokenmill.core.storage.folder import Folder
from tokenmill.loaders.dataset import Dataset
from tokenmill.shards.manifest import Manifest
from tokenmill.shards.release_folders import Located
from tokenmill.tokenizers.base import Tokenizer

_ROWS = 4
_MOST_TOKENS = 400
_MOST_CHARACTERS = 600
_MOST_STRETCHES = 16
_EACH_END = 160
_WITHOUT_BRACKETS = {ord(bracket): ascii(bracket)[1:-1] for bracket in TRAINED}

LEGEND = f"Trained tokens are between {TRAINED[0]} and {TRAINED[1]}."


def sample_rows(folder: Folder, manifest: Manifest) -> Samples:
    split = next(name for name, split in manifest.splits.items() if split.rows)
    dataset = Dataset(Located(folder, manifest), split)
    rows = np.unique(np.linspace(0, len(dataset) - 1, _ROWS).astype(np.int64)).tolist()
    samples, marked = [sample for row in rows for sample in _samples(dataset, row)], has_masks(manifest)
    return Samples(samples, LEGEND if marked else "", marked)


def _samples(dataset: Dataset, row: int) -> Iterator[tuple[str, str]]:
    """A field's name is in the heading: before its text, it would set that text's direction."""
    heading = f"{dataset.split} row {row:,}, from {origins(dataset, row)}"
    if dataset.manifest.layout.row_length:
        yield heading, decoded(dataset, row)
        return
    for number, (name, text) in enumerate(_fields(dataset, row)):
        yield f"its {name}" if number else f"{heading}: its {name}", text


def origins(dataset: Dataset, row: int) -> str:
    return some([f"{span['file']}:{span['line']}" for span in dataset.trace(row)], 2) or "no record: it fills a lane"


def decoded(dataset: Dataset, row: int) -> str:
    values = dataset[row]
    if dataset.manifest.layout.row_length:
        return _text(dataset.tokenizer, values["input_ids"][: values["length"]], values.get("loss_mask"))
    return "\n".join(f"{name}: {text}" for name, text in _fields(dataset, row))


def _text(tokenizer: Tokenizer, ids: Array, mask: Array | None) -> str:
    """With a mask, the trained stretches are in brackets. A long stretch loses its middle, so that its ends show."""
    if mask is None:
        return shorten(tokenizer.decode(ids[:_MOST_TOKENS]) + " …" * (len(ids) > _MOST_TOKENS), _MOST_CHARACTERS)
    bounds = [0, *(np.flatnonzero(np.diff(mask[: len(ids)])) + 1).tolist(), len(ids)]
    shown = []
    for start, stop in islice(pairwise(bounds), _MOST_STRETCHES):
        # A token at the start of a text may lose its space, so each stretch is decoded after the token before it.
        before = tokenizer.decode(ids[max(start - 1, 0) : start])
        text = tokenizer.decode(ids[max(start - 1, 0) : stop]).removeprefix(before).translate(_WITHOUT_BRACKETS)
        if len(text) > 2 * _EACH_END:
            text = f"{text[:_EACH_END]} … {text[-_EACH_END:]}"
        shown.append(f"{TRAINED[0]}{text}{TRAINED[1]}" if stop > start and mask[start] else text)
    return "".join(shown) + " …" * (len(bounds) - 1 > _MOST_STRETCHES)


def has_masks(manifest: Manifest) -> bool:
    return any(
        (column.name == "loss_mask" and column.shape == "fixed") or column.is_loss_mask for column in manifest.columns
    )


def _fields(dataset: Dataset, row: int) -> Iterator[tuple[str, str]]:
    values = dataset[row]
    masks = {column.follows: values.pop(column.name) for column in dataset.manifest.columns if column.is_loss_mask}
    for name, value in values.items():
        items = np.atleast_1d(value)[:_MOST_TOKENS]
        if name in dataset.manifest.field_tokenizers:
            yield name, _text(dataset.tokenizers[name], value, masks.get(name))
        elif name in dataset.labels:
            names = dataset.labels[name]
            shown = " ".join(names[item] if 0 <= item < len(names) else str(item) for item in items.tolist())
            yield name, shorten(shown + " …" * (np.size(value) > _MOST_TOKENS), _MOST_CHARACTERS)
        else:
            yield name, " ".join(f"{item:g}" for item in items[:12].tolist()) + " …" * (len(items) > 12)
