"""A release's documents, whole and in their order, whatever rows the layout has made of them.

So padding and repeated tokens are gone, and every layout of one text gives the same ids. A mix is of rows, so there
the rows stay, and lose only their padding.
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
from tokenmill.releases.exports.portions import Portion
from tokenmill.shards.columns import Rows
from tokenmill.shards.formats.base import as_ragged, values_of
from tokenmill.shards.layouts.plan import Plan
from tokenmill.shards.manifest import Manifest, SavedTokenizer, Shard


def vocab_size(manifest: Manifest) -> int:
    return max(tokenizer.vocab_size for tokenizer in manifest.tokenizers.values())


def first_text(manifest: Manifest) -> str:
    return next(iter(manifest.field_tokenizers))


def check_ids_alone(export: Export, format: str) -> None:
    """For a format that holds nothing but one text's ids: refuse to lose what decides training, and note the rest."""
    manifest = export.manifest
    if manifest.layout.row_length:
        others = [column for column in manifest.columns if column.name == "loss_mask"]
    else:
        others = [column for column in manifest.columns if column.name != first_text(manifest)]
    losses, scores = [], []
    for column in others:
        if column.name.endswith("loss_mask"):
            losses.append(f"{format} cannot carry a loss mask, so a model would learn every token, prompts included.")
        elif column.follows or column.name in manifest.recipe["fields"]:
            losses.append(f"{format} holds only the ids of {first_text(manifest)}, so it leaves out {column.name}.")
        else:
            scores.append(f"{format} holds only ids, so it leaves out {column.name}.")
    losses = list(dict.fromkeys(losses))
    if losses and not export.force:
        is_apart = len(manifest.field_tokenizers) > 1 and not manifest.layout.row_length
        joining = "build it with `layout: {kind: stream}`, which joins the texts, " if is_apart else ""
        raise InputError(f"{' '.join(losses)} Export it as hf, which keeps all, {joining}or pass --force.")
    export.notes += losses + scores
    name, tokenizer = _tokenizer(manifest)
    export.usage.append(
        f"The ids are those of the tokenizer in {export.target / name}. It has {tokenizer.vocab_size:,}, and its end "
        f"token is {tokenizer.eos_id}."
    )


def _tokenizer(manifest: Manifest) -> tuple[str, SavedTokenizer]:
    name = manifest.field_tokenizers[first_text(manifest)]
    return name, manifest.tokenizers[name]


def documents(export: Export, split: str, shards: Iterable[Shard], dtype: np.dtype[Any]) -> Iterator[Ragged]:
    """Those of each shard in turn."""
    return read_ahead(partial(_documents_of, export.splits[split], dtype), shards)


def portion_ids(export: Export, portion: Portion, dtype: np.dtype[Any]) -> Iterator[Array]:
    """All its ids, a piece at a time."""
    shards = export.splits[portion.split]
    if portion.order is None:
        yield from (some.values for some in documents(export, portion.split, shards.split.shards, dtype))
        return
    for rows in portion.mixed_rows(shards):
        if length := shards.manifest.layout.row_length:
            ids = values_of(rows["input_ids"])[np.arange(length) < values_of(rows["length"])[:, None]]
        else:
            ids = _records_of(shards.manifest, rows).values
        yield ids.astype(dtype, copy=False)


def token_count(export: Export, portion: Portion) -> int:
    if portion.order is not None:
        return sum(map(len, portion_ids(export, portion, np.dtype(np.uint32))))
    shards = export.splits[portion.split]
    if not shards.manifest.layout.row_length:
        return sum(len(_documents_of(shards, np.dtype(np.uint32), shard).values) for shard in shards.split.shards)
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
        found = _records_of(manifest, rows)
    return Ragged(found.values.astype(dtype, copy=False), found.offsets)


def _records_of(manifest: Manifest, rows: Rows) -> Ragged:
    records = as_ragged(rows[first_text(manifest)])
    is_ended = manifest.recipe["fields"][first_text(manifest)].get("end_token") is not None
    return records if is_ended else _ended(records, _tokenizer(manifest)[1].eos_id)


def _ended(records: Ragged, end_id: int) -> Ragged:
    """A trainer joins the documents, so each needs an end token. With 9, `[1, 2], [3, 9]` give `[1, 2, 9], [3, 9]`."""
    ends, lacks = records.offsets[1:], records.lengths > 0
    lacks[lacks] = records.values[ends[lacks] - 1] != end_id
    return Ragged(np.insert(records.values, ends[lacks], end_id), offsets_of(records.lengths + lacks))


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
