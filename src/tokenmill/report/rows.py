"""Rows of a dataset as text, for the report and for `inspect`."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, pairwise, starmap
from typing import Any

import numpy as np

from tokenmill.core.blocks import TRAINED, Continuing, Samples
from tokenmill.core.display import shorten, some
from tokenmill.core.ragged import Array
from tokenmill.core.storage.folder import Folder
from tokenmill.loaders.dataset import Dataset
from tokenmill.shards.manifest import Manifest
from tokenmill.shards.release_folders import Located
from tokenmill.tokenizers.base import Tokenizer

_ROWS = 4
_ROWS_TRIED = 200
_MOST_TOKENS = 400
_MOST_CHARACTERS = 600
_MOST_STRETCHES, _END_STRETCHES = 16, 3
_MOST_DOCUMENTS = 3
_EACH_END = 160
_WITHOUT_BRACKETS = {ord(bracket): ascii(bracket)[1:-1] for bracket in TRAINED}

LEGEND = f"Trained tokens are between {TRAINED[0]} and {TRAINED[1]}."


def sample_rows(folder: Folder, manifest: Manifest) -> Samples:
    split = next(name for name, split in manifest.splits.items() if split.rows)
    dataset = Dataset(Located(folder, manifest), split)
    rows = np.unique(np.linspace(0, len(dataset) - 1, _ROWS).astype(np.int64)).tolist()
    if manifest.layout.row_length:
        rows = sorted({*rows, *_row_where_two_meet(dataset, rows)})
    samples, marked = [sample for row in rows for sample in _samples(dataset, row)], has_masks(manifest)
    return Samples(samples, LEGEND if marked else "", marked)


def _row_where_two_meet(dataset: Dataset, shown: Sequence[int]) -> Iterator[int]:
    """A row of several documents: one that is shown anyway, or else one of the first, which need no other shard."""
    tried = [*shown, *range(min(len(dataset), _ROWS_TRIED))]
    return islice((row for row in tried if len(dataset.trace(row)) > 1), 1)


def _samples(dataset: Dataset, row: int) -> Iterator[tuple[str, str]]:
    """A field's name is in the heading: before its text, it would set that text's direction."""
    heading = f"{dataset.split} row {row:,}, from {origins(dataset, row)}"
    if dataset.manifest.layout.row_length:
        spans = dataset.trace(row)
        yield from _documents(dataset, row, spans) if len(spans) > 1 else [(heading, decoded(dataset, row))]
        return
    for number, (name, text) in enumerate(_fields(dataset, row)):
        yield f"its {name}" if number else f"{heading}: its {name}", text


def _documents(dataset: Dataset, row: int, spans: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, str]]:
    """A row's first documents, each apart and with both of its ends, so that it shows where two meet."""
    values = dataset[row]
    ids, mask = values["input_ids"], values.get("loss_mask")
    for number, span in enumerate(spans[:_MOST_DOCUMENTS]):
        start, stop = span["start"], span["start"] + span["length"]
        lead = "then, " if number else f"{dataset.split} row {row:,}, "
        heading = f"{lead}from {span['file']}:{span['line']}: document {number + 1} of {len(spans):,}"
        text = _text(dataset.tokenizer, ids[start:stop], None if mask is None else mask[start:stop], both_ends=True)
        heading += f", tokens {start:,} to {stop - 1:,}"
        yield Continuing(heading) if number else heading, text


def origins(dataset: Dataset, row: int) -> str:
    return some([f"{span['file']}:{span['line']}" for span in dataset.trace(row)], 2) or "no record: it fills a lane"


def decoded(dataset: Dataset, row: int) -> str:
    values = dataset[row]
    if dataset.manifest.layout.row_length:
        return _text(dataset.tokenizer, values["input_ids"][: values["length"]], values.get("loss_mask"))
    return "\n".join(f"{name}: {text}" for name, text in _fields(dataset, row))


def _text(tokenizer: Tokenizer, ids: Array, mask: Array | None, *, both_ends: bool = False) -> str:
    """With a mask, the trained stretches are in brackets. A long stretch loses its middle, so that its ends show."""
    if mask is None and both_ends:
        return _ends(tokenizer.decode(ids))
    if mask is None:
        return shorten(tokenizer.decode(ids[:_MOST_TOKENS]) + " …" * (len(ids) > _MOST_TOKENS), _MOST_CHARACTERS)

    def shown(start: int, stop: int) -> str:
        text = _ends(_decoded_from(tokenizer, ids, start, stop).translate(_WITHOUT_BRACKETS))
        return f"{TRAINED[0]}{text}{TRAINED[1]}" if stop > start and mask[start] else text

    stretches = list(pairwise([0, *(np.flatnonzero(np.diff(mask[: len(ids)])) + 1).tolist(), len(ids)]))
    if not both_ends:
        return "".join(starmap(shown, stretches[:_MOST_STRETCHES])) + " …" * (len(stretches) > _MOST_STRETCHES)
    first, last = stretches[:_END_STRETCHES], stretches[_END_STRETCHES:][-_END_STRETCHES:]
    gap = " … " * (len(stretches) > len(first) + len(last))
    return "".join(starmap(shown, first)) + gap + "".join(starmap(shown, last))


def _decoded_from(tokenizer: Tokenizer, ids: Array, start: int, stop: int) -> str:
    """A token at the start of a text may lose its space, so a stretch is decoded after the token before it."""
    before = tokenizer.decode(ids[max(start - 1, 0) : start])
    return tokenizer.decode(ids[max(start - 1, 0) : stop]).removeprefix(before)


def _ends(text: str) -> str:
    return f"{text[:_EACH_END]} … {text[-_EACH_END:]}" if len(text) > 2 * _EACH_END else text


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
