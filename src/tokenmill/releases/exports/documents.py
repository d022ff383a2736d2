"""A release's documents, whole and in their order, whatever rows the layout has made of them.

So padding and repeated tokens are gone, and every layout of one text gives the same ids.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from io import BytesIO
from typing import Any

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Array, Ragged, offsets_of
from tokenmill.core.storage.arrays import unpack
from tokenmill.loaders.shards import Shards
from tokenmill.releases.exports.base import Export, read_ahead
from tokenmill.shards.formats.base import as_ragged, values_of
from tokenmill.shards.layouts.plan import Plan
from tokenmill.shards.manifest import Manifest, Shard


def vocab_size(manifest: Manifest) -> int:
    return max(tokenizer.vocab_size for tokenizer in manifest.tokenizers.values())


def check_ids_alone(export: Export, format: str) -> None:
    """For a format that holds nothing but ids: refuse rows that are not one text, and note what is left out."""
    manifest = export.manifest
    if manifest.layout.row_length:
        others = [column.name for column in manifest.columns if column.name == "loss_mask"]
    elif len(texts := list(manifest.field_tokenizers)) > 1:
        raise InputError(
            f"{format} holds one text for each record, and this dataset keeps {', '.join(texts)} apart. Build it with "
            "`layout: {kind: stream}`, which joins them, or export it as hf."
        )
    else:
        others = [column.name for column in manifest.columns if column.name not in texts]
    if masks := [name for name in others if name.endswith("loss_mask")]:
        export.notes.append(
            f"{format} cannot carry a loss mask, so a model will be trained on every token, prompts included. "
            "The format hf keeps the mask."
        )
    if others := [name for name in others if name not in masks]:
        export.notes.append(f"{format} holds only the text, so it leaves out {', '.join(others)}.")


def documents(export: Export, split: str, shards: Iterable[Shard], dtype: np.dtype[Any]) -> Iterator[Ragged]:
    """Those of each shard in turn."""
    manifest = export.manifest
    end_id = manifest.tokenizers[next(iter(manifest.field_tokenizers.values()))].eos_id
    for some in read_ahead(partial(_documents_of, export.splits[split], dtype), shards):
        if not manifest.layout.row_length and _RUN_TOGETHER not in export.notes and _run_together(some, end_id):
            export.notes.append(_RUN_TOGETHER)
        yield some


_RUN_TOGETHER = (
    "The records have no end token, so a trainer that joins them cannot tell where one ends. "
    "Set `end_token: true` on the text field."
)


def _run_together(some: Ragged, end_id: int) -> bool:
    """A field may also end with a token of its own choice, or with a chat template's."""
    ends = some.values[some.offsets[1:1000][np.diff(some.offsets[:1000]) > 0] - 1]
    return bool(len(np.unique(ends)) > 1 and end_id not in ends)


def token_count(shards: Shards) -> int:
    """Of all the documents of a split."""
    if not shards.manifest.layout.repeats_tokens:
        return shards.split.tokens
    return shards.split.tokens - sum(int(plan_of(shards, shard).repeated.sum()) for shard in shards.split.shards)


def plan_of(shards: Shards, shard: Shard) -> Plan:
    return Plan.from_arrays(unpack(shards.checked(shard.plan)))


def _documents_of(shards: Shards, dtype: np.dtype[Any], shard: Shard) -> Ragged:
    rows, manifest = shards.whole(shard), shards.manifest
    if manifest.layout.row_length:
        found = _rejoined(values_of(rows["input_ids"]), plan_of(shards, shard))
    else:
        found = as_ragged(rows[next(iter(manifest.field_tokenizers))])
    return Ragged(found.values.astype(dtype, copy=False), found.offsets)


def _rejoined(table: Array, plan: Plan) -> Ragged:
    """The inverse of a plan: the rows `aaac`, `bbbb`, `bbdd` give `aaa`, `bbbbbb`, `c`, `dd`."""
    row = np.repeat(np.arange(len(plan)), np.diff(plan.offsets))
    before = offsets_of(plan.length)
    within = before[:-1] - before[plan.offsets[row]]
    repeated = np.clip(plan.repeated[row] - within, 0, plan.length)
    order = np.lexsort((plan.start, plan.document))
    starts, lengths = (row * table.shape[1] + within + repeated)[order], (plan.length - repeated)[order]
    ends = offsets_of(lengths)
    offsets = ends[np.flatnonzero(np.diff(plan.document[order], prepend=-1, append=-1))]
    if np.array_equal(starts, ends[:-1]):  # as in a stream: nothing has to move
        return Ragged(table.reshape(-1)[: ends[-1]], offsets)
    flat, joined = table.reshape(-1).data, BytesIO()  # a memoryview's slices cost half as much as an array's
    joined.writelines(
        flat[start:stop] for start, stop in zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
    )
    return Ragged(np.frombuffer(joined.getbuffer(), table.dtype), offsets)
